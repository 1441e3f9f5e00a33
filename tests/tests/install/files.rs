//! What is installed, and that it works where it lands.

use std::fs;
use std::path::Path;

use lab::{Host, Link, Pair, built, placewire};

use crate::{installed, make, scratch, setting};

fn output_in(folder: impl AsRef<Path>, script: &str) -> String {
    Host::new().command("bash").args(["-ec", script]).current_dir(folder).succeed().stdout
}

#[track_caller]
fn assert_grants_no_privilege(prefix: &Path) {
    let listing = output_in(prefix, r"find . -mindepth 1 -printf '%m %p\n'");
    assert!(listing.contains("755 ./bin/placewire"), "{listing}");
    for (mode, path) in listing.lines().filter_map(|line| line.split_once(' ')) {
        assert!(matches!(mode, "644" | "755"), "{path} has mode {mode}");
        let found = rustix::fs::getxattr(prefix.join(path), "security.capability", &mut [0; 64]);
        assert!(found.is_err(), "{path} carries capabilities");
    }
}

#[track_caller]
fn assert_runs_rping_over_packet(prefix: &Path) {
    let (net, cache) = (Pair::new(Link::default()), scratch());
    let program = |host: &Host| host.command(prefix.join("bin/placewire")).current_dir("/");
    let server = program(&net.b).words("ping --listen 192.0.2.2").spawn();
    server.wait_for_line("listening on");
    let client = program(&net.a).env("XDG_CACHE_HOME", cache.path());
    let output = client.words("run --report -- rping -c -a 192.0.2.2 -C 3 -V").succeed();
    assert!(output.stderr.contains("transport=packet"), "{output}");
}

#[test]
fn an_installation_works_and_uninstall_removes_just_it() {
    let root = scratch();
    let places = [setting("DESTDIR", &root), "PREFIX=/opt/R&D 100%/".into()];
    let prefix = root.path().join("opt/R&D 100%");
    for _ in 0..2 {
        make("install").args(&places).succeed();
    }
    assert_grants_no_privilege(&prefix);
    assert_runs_rping_over_packet(&prefix);
    let unit = fs::read_to_string(prefix.join("lib/systemd/system/placewire-nfs.service")).unwrap();
    assert!(unit.contains(r#"ExecStart="/opt/R&D 100%%/bin/placewire" nfs"#), "{unit}");

    fs::write(prefix.join("share/man/man1/placewire-theirs.1"), "").unwrap();
    make("uninstall").args(&places).succeed();
    let left = output_in(&prefix, "find . ! -type d -o -name '*placewire*'");
    assert_eq!(left, "./share/man/man1/placewire-theirs.1\n");
    let again = make("uninstall").args(&places).output();
    assert!(again.code != 0 && again.stderr.contains("has put nothing in"), "{again}");
}

#[test]
fn a_relative_prefix_is_refused() {
    let root = scratch();
    let output =
        make("install").args([&setting("DESTDIR", root.path().join("")), "PREFIX=usr"]).output();
    assert!(output.code != 0 && output.stderr.contains("absolute path"), "{output}");
    assert_eq!(fs::read_dir(&root).unwrap().count(), 0);
}

#[test]
fn ldconfig_never_puts_the_library_in_the_place_of_the_systems() {
    let prefix = installed();
    assert_eq!(output_in(&prefix, "ldconfig -n lib; find . -name 'libibverbs*'"), "");
}

#[test]
fn the_deb_works() {
    let folder = scratch();
    for file in [placewire(), built("libplacewire_verbs.so")] {
        std::os::unix::fs::symlink(&file, folder.path().join(file.file_name().unwrap())).unwrap();
    }
    make("deb").arg(setting("BUILT", &folder)).succeed();
    let fields = output_in(&folder, "dpkg-deb -x placewire_*.deb root; dpkg-deb -f *.deb");
    for field in [concat!("Version: ", env!("CARGO_PKG_VERSION")), "libc6 (>=", "iproute2"] {
        assert!(fields.contains(field), "{fields}");
    }
    let prefix = folder.path().join("root/usr");
    assert_grants_no_privilege(&prefix);
    assert_runs_rping_over_packet(&prefix);
    let demo = Host::new().command(prefix.join("bin/placewire")).words("demo --json");
    let report = demo.current_dir("/").succeed().json();
    assert!(report["transport"] == "packet" && report["errors"] == 0, "{report}");

    let configure =
        "dpkg-deb -e *.deb; mkdir root/etc; DPKG_ROOT=$PWD/root DEBIAN/postinst configure";
    let users = output_in(&folder, &format!("{configure}; cat root/etc/passwd"));
    assert!(users.starts_with("placewire:"), "{users}");

    // A link that stayed would start the service at the first boot after a new installation.
    let purge = "systemctl --root=root enable placewire-nfs placewire-srp@disk
        DPKG_ROOT=$PWD/root DEBIAN/postrm purge; find root/etc -type l";
    assert_eq!(output_in(&folder, purge), "");
}

#[test]
fn each_command_has_a_page_and_completions_with_its_flags() {
    let prefix = installed();
    let complete = |words: &str| {
        let script = format!(
            r#". share/bash-completion/completions/placewire
            COMP_WORDS=(placewire {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _placewire placewire "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        output_in(&prefix, &script)
    };
    assert_eq!(complete("p"), "ping perf\n");
    assert_eq!(complete("run --r"), "--report\n");
    let commands = complete("''");
    assert!(commands.contains("srp") && !commands.contains("generate"), "{commands}");
    let others = output_in(&prefix, "cat share/zsh/*/_placewire share/fish/*/placewire.fish");
    assert!(others.contains("#compdef placewire") && others.contains("-l privileged-port"));

    for name in commands.split_whitespace().filter(|name| !name.starts_with('-') && *name != "help")
    {
        let page = format!("groff -man -Tascii -P-cbou -rHY=0 share/man/man1/placewire-{name}.1");
        let (page, flags) = (output_in(&prefix, &page), complete(&format!("{name} --")));
        let help = Host::new().command(placewire()).args([name, "--help"]).succeed().stdout;
        let listed = help.lines().filter_map(|line| line.split_whitespace().next());
        for flag in listed.filter(|word| word.starts_with("--")) {
            assert!(page.contains(flag) && flags.contains(flag), "{name} {flag}: {page}{flags}");
        }
    }
}
