//! Compiles the C parts of the ports.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "xdp")]
    compile_xdp_program();
}

#[cfg(feature = "xdp")]
fn compile_xdp_program() {
    use std::{env, path::Path, process::Command};

    const SOURCE: &str = "src/xdp/steer.bpf.c";
    println!("cargo::rerun-if-changed={SOURCE}");
    println!("cargo::rerun-if-env-changed=CLANG");
    let is_big_endian = env::var("CARGO_CFG_TARGET_ENDIAN").is_ok_and(|order| order == "big");
    let out_dir = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    let status = Command::new(env::var_os("CLANG").unwrap_or_else(|| "clang".into()))
        .args(["-target", if is_big_endian { "bpfeb" } else { "bpfel" }])
        // The maps are described by debug information.
        .args(["-O2", "-g", "-fdebug-compilation-dir=.", "-Wall", "-c", SOURCE, "-o"])
        .arg(Path::new(&out_dir).join("steer.bpf.o"))
        .status()
        .expect("the xdp feature needs clang: install it, or name it in CLANG");
    assert!(status.success(), "clang could not compile {SOURCE}");
}
