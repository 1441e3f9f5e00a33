//! `placewire run` itself.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use lab::{Host, Signal, placewire, wait_until};

use crate::rig::*;

fn shell(script: &str) -> lab::Command {
    run(&Host::new(), "auto").args(["sh", "-c", script])
}

#[test]
fn it_ends_as_its_program_does() {
    assert_eq!(shell("exit 42").output().code, 42);
    assert_eq!(shell("kill -USR1 $$").output().code, 128 + libc::SIGUSR1);
    let missing = run(&Host::new(), "auto").arg("no-such-program").output();
    assert_eq!(missing.code, 127);
    assert_eq!(missing.stderr.lines().count(), 1, "{missing}");
    assert!(missing.stderr.contains("cannot run no-such-program"), "{missing}");
}

#[test]
fn it_passes_arguments_and_input_on_untouched() {
    let command = shell(r#"cat; printf '[%s]' "$@""#).args(["sh", "--help", "a b", "", "--", "$x"]);
    assert_eq!(command.stdin("in").succeed().stdout, "in[--help][a b][][--][$x]");
}

#[test]
fn it_passes_signals_on() {
    for signal in [Signal::INT, Signal::TERM, Signal::USR2] {
        let program =
            shell("trap 'exit 7' INT TERM USR2; echo ready; while :; do sleep 0.05; done").spawn();
        program.wait_for_line("ready");
        assert_eq!(program.stop(signal).code, 7);
    }
}

#[test]
fn killing_it_kills_the_program() {
    let run = shell("echo pid $$; exec sleep 600").spawn();
    let status = format!("/proc/{}/status", &run.wait_for_line("pid ")[4..]);
    run.signal(Signal::KILL);
    wait_until("its end", || {
        !fs::read_to_string(&status).is_ok_and(|text| !text.contains("zombie"))
    });
}

#[test]
fn it_keeps_the_users_own_settings() {
    let command = shell(r#"echo "$LD_LIBRARY_PATH $LD_PRELOAD $OMPI_MCA_pml""#);
    let command = command.env("LD_LIBRARY_PATH", "/opt/theirs").env("LD_PRELOAD", "libm.so.6");
    let seen = command.env("OMPI_MCA_pml", "ob1").succeed().stdout;
    assert!(seen.contains(":/opt/theirs libm.so.6:") && seen.ends_with(" ob1\n"), "{seen}");
}

#[test]
fn it_passes_options_on_as_variables() {
    let command = Host::new().command(placewire()).env("PLACEWIRE_INTERFACE", " ");
    let seen =
        command.words("run --allow ::1 --allow 192.0.2.0/24 --timeout 500ms --markers -- env");
    let seen = seen.succeed().stdout;
    for setting in ["ALLOW=::1,192.0.2.0/24", "TIMEOUT=500ms", "MARKERS=true"] {
        for prefix in ["PLACEWIRE_", "OMPI_PLACEWIRE_"] {
            assert!(seen.lines().any(|line| line == format!("{prefix}{setting}")), "{seen}");
        }
    }
    assert!(!seen.contains("PLACEWIRE_NO_CRC"), "{seen}");
}

#[test]
fn the_library_names_a_variable_that_is_wrong() {
    for (setting, cause) in [
        ("PLACEWIRE_MPA_REVISION=3", "PLACEWIRE_MPA_REVISION is wrong: it must be a whole number"),
        ("PLACEWIRE_NO_CRC=perhaps", "PLACEWIRE_NO_CRC is wrong: set it to 1 or 0"),
        ("PLACEWIRE_MTU=9000", "PLACEWIRE_DPDK has to be set too"),
    ] {
        let output = shell(&format!("{setting} rping -c -a 127.0.0.1 -C 1")).output();
        assert!(output.code != 0 && output.stderr.contains(cause), "{output}");
    }
}

#[test]
fn a_wrong_option_stops_it_before_the_program_starts() {
    let output =
        Host::new().command(placewire()).words("run --interface nope -- echo started").output();
    assert_eq!((output.code, output.stdout.as_str()), (2, ""), "{output}");
    assert!(output.stderr.contains("no interface is named"), "{output}");
}

#[test]
fn it_finds_the_library_in_lib_or_says_how_to_get_it() {
    let prefix = installed();
    let start = || {
        let command = Host::new().command(prefix.path().join("bin/placewire"));
        command.env("XDG_CACHE_HOME", prefix.path()).words("run -- ibv_devices").output()
    };
    assert!(start().success().stdout.contains("placewire0"));
    fs::remove_dir_all(prefix.path().join("lib")).expect("removing the library");
    let output = start();
    assert!(output.code == 1 && output.stderr.contains("run `make install`"), "{output}");
}

#[test]
fn it_puts_no_directory_that_others_can_change_on_the_library_path() {
    let cache = tempfile::tempdir().expect("a temporary directory");
    for (mode, is_used) in [(0o777, false), (0o755, true)] {
        fs::set_permissions(&cache, Permissions::from_mode(mode)).expect("setting the mode");
        let command = shell(r#"echo "$LD_LIBRARY_PATH""#).env("XDG_CACHE_HOME", cache.path());
        assert_eq!(command.succeed().stdout.contains("placewire/verbs-"), is_used, "{mode:o}");
    }
}

/// The record's path holds the process id of `run`, which a program can outlive.
#[test]
fn a_program_writes_to_no_other_file_in_the_place_of_its_record() {
    let file = tempfile::NamedTempFile::new().expect("a temporary file");
    let script = r#"exec 7>>"$0"; PLACEWIRE_RUN_RECORD=/proc/$$/fd/7 "$1" progress"#;
    let program = compile("cc", "calls", "-lrdmacm -libverbs");
    shell(script).arg(file.path()).arg(program).succeed();
    assert_eq!(fs::read_to_string(&file).expect("reading the file"), "");
}

/// libfabric rejects a peer whose buffers have another size.
#[test]
fn a_program_that_is_no_rank_keeps_libfabrics_buffer_size() {
    assert!(!run(&Host::new(), "kernel").arg("env").succeed().stdout.contains("FI_OFI_RXM"));
}
