//! Compiles the C parts of the ports.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "xdp")]
    compile_bpf_programs();
    #[cfg(feature = "dpdk")]
    compile_dpdk_shim();
}

#[cfg(feature = "xdp")]
fn compile_bpf_programs() {
    use std::env;
    use std::path::Path;
    use std::process::Command;

    const STEER: &str = "src/xdp/steer.bpf.c";
    const TAKEOVER: &str = "src/packet/takeover.bpf.c";
    for file in [STEER, TAKEOVER, "src/bpf/frame.bpf.h"] {
        println!("cargo::rerun-if-changed={file}");
    }
    println!("cargo::rerun-if-env-changed=CLANG");
    let is_big_endian = env::var("CARGO_CFG_TARGET_ENDIAN").is_ok_and(|order| order == "big");
    let out_dir = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    let variants: [(_, _, &[_]); 4] = [
        ("portable.bpf.o", STEER, &[]),
        ("reads-vlan-tags.bpf.o", STEER, &["-DREADS_VLAN_TAGS"]),
        ("vets-peers.bpf.o", STEER, &["-DVETS_PEERS"]),
        ("takeover.bpf.o", TAKEOVER, &[]),
    ];
    for (object, source, defines) in variants {
        let status = Command::new(env::var_os("CLANG").unwrap_or_else(|| "clang".into()))
            .args(["-target", if is_big_endian { "bpfeb" } else { "bpfel" }])
            .args(defines)
            // The maps are described by debug information.
            .args(["-O2", "-g", "-fdebug-compilation-dir=.", "-Wall", "-c", source, "-o"])
            .arg(Path::new(&out_dir).join(object))
            .status()
            .expect("the xdp feature needs clang: install it, or name it in CLANG");
        assert!(status.success(), "clang could not compile {source}");
    }
}

#[cfg(feature = "dpdk")]
fn compile_dpdk_shim() {
    use std::env;
    use std::path::Path;

    const SOURCE: &str = "src/dpdk/shim.c";
    println!("cargo::rerun-if-changed={SOURCE}");
    let find = |link| {
        let mut config = pkg_config::Config::new();
        let found = config.atleast_version("22.11").cargo_metadata(link).probe("libdpdk");
        found.unwrap_or_else(|error| panic!("the dpdk feature needs libdpdk-dev: {error}"))
    };
    let mut flags = vec!["-includerte_config.h".to_owned()];
    flags.extend(find(false).include_paths.iter().map(|it| format!("-isystem{}", it.display())));
    // The least that DPDK's headers accept. Its own flags may name the CPU that it was built on.
    if env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "x86_64") {
        flags.push("-msse4.2".into());
    }
    cc::Build::new().file(SOURCE).opt_level(2).flags(&flags).compile("placewire_dpdk");
    bindgen::builder()
        .header(SOURCE)
        .clang_args(&flags)
        .allowlist_function("pw_.*|rte_eal_alarm_set")
        .allowlist_var("BURST")
        .blocklist_type("pw_device|rte_mbuf")
        .allowlist_recursively(false)
        .allowlist_type("pw_.*|rte_eal_alarm_callback")
        .generate_comments(false)
        .generate()
        .expect("the dpdk feature needs libclang-dev")
        .write_to_file(
            Path::new(&env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("shim.rs"),
        )
        .expect("OUT_DIR is writable");
    // The libraries have to follow the shim on the linker's command line.
    find(true);
}
