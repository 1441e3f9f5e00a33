//! Takes the structure layouts from the system's headers, and the list of symbols with their
//! versions from the system's libraries, so that the stand-in fits the programs of this system.

use std::collections::BTreeSet;
use std::error::Error;
use std::fmt::Write;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const CURE: &str = "install libibverbs-dev and librdmacm-dev";

/// The versions of the one call of libfabric that src/open_mpi.rs takes over, and some to come.
const FABRIC: RangeInclusive<u32> = 0..=15;

/// Vendors' libraries want a version that is named after rdma-core's release.
const PRIVATE: &str = "IBVERBS_PRIVATE_";
const RELEASES: RangeInclusive<u32> = 25..=99;
const NEWER: &str = "newer-symbols.txt";

const FAULTS: &str = "src/mappings/faults.c";
const WRAPPED: &str = "src/descriptors/wrapped.rs";

struct Symbol {
    name: String,
    /// `None` suits any version.
    version: Option<String>,
    is_data: bool,
}

impl Symbol {
    fn function(name: &str, version: &str) -> Self {
        let version = (!version.contains("PRIVATE")).then(|| version.into());
        Self { name: name.into(), version, is_data: false }
    }
}

fn main() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut symbols = symbols_of("libibverbs.so")?;
    symbols.extend(symbols_of("librdmacm.so")?);
    symbols.extend(symbols_of_other_releases()?);
    let mut names = BTreeSet::new();
    symbols.retain(|symbol| names.insert(symbol.name.clone()));
    write_layouts(&out)?;
    write_exports(&out, &symbols)?;
    cc::Build::new().file(FAULTS).try_compile("faults")?;
    println!("cargo::rerun-if-changed={FAULTS}");

    // rustc's own script leaves all symbols unversioned. This one only declares the versions,
    // which the symbols then name for themselves. LLD takes both scripts, and GNU ld does not.
    let versions: BTreeSet<_> = (symbols.into_iter().filter_map(|symbol| symbol.version))
        .chain(RELEASES.map(|release| format!("{PRIVATE}{release}")))
        .chain(FABRIC.map(|minor| format!("FABRIC_1.{minor}")))
        .collect();
    let script: String = versions.iter().map(|version| format!("{version} {{}};\n")).collect();
    let script_path = out.join("versions.map");
    fs::write(&script_path, script)?;
    println!("cargo::rustc-link-arg-cdylib=-fuse-ld=lld");
    println!("cargo::rustc-link-arg-cdylib=-Wl,--version-script={}", script_path.display());
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libibverbs.so.1");
    // Its threads run until the process ends, so `dlclose` must not unmap it.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
    wrap_functions()
}

/// Has the linker wrap each function that a `wrap!` names.
fn wrap_functions() -> Result<()> {
    for line in fs::read_to_string(WRAPPED)?.lines() {
        if let Some(name) = line.strip_prefix("wrap!(").and_then(|it| it.split([',', ')']).next()) {
            println!("cargo::rustc-link-arg-cdylib=-Wl,--wrap={name}");
        }
    }
    println!("cargo::rerun-if-changed={WRAPPED}");
    Ok(())
}

fn output_of(command: &mut Command) -> Result<String> {
    let output = command.env("LC_ALL", "C").output();
    let output = output.map_err(|error| format!("cannot run {command:?}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{command:?} failed; {CURE}").into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

/// What `library` exports under a default version.
fn symbols_of(library: &str) -> Result<Vec<Symbol>> {
    let path = output_of(Command::new("cc").arg(format!("-print-file-name={library}")))?;
    let table = output_of(Command::new("nm").args(["-D", "--defined-only", path.trim()]))?;
    println!("cargo::rerun-if-changed={}", path.trim());
    let parse = |line: &str| {
        let mut columns = line.split_whitespace().skip(1);
        let (kind, (name, version)) = (columns.next()?, columns.next()?.split_once("@@")?);
        let is_data = !matches!(kind, "T" | "W" | "i");
        (kind != "A").then(|| Symbol { is_data, ..Symbol::function(name, version) })
    };
    Ok(table.lines().filter_map(parse).collect())
}

fn symbols_of_other_releases() -> Result<Vec<Symbol>> {
    println!("cargo::rerun-if-changed={NEWER}");
    let list = fs::read_to_string(NEWER)?;
    let newer =
        list.lines().filter(|line| !line.starts_with('#')).filter_map(|it| it.split_once(' '));
    let driver = |release| Symbol::function(&format!("verbs_register_driver_{release}"), PRIVATE);
    let newer = newer.map(|(name, version)| Symbol::function(name, version));
    Ok(newer.chain(RELEASES.map(driver)).collect())
}

fn write_layouts(out: &Path) -> Result<()> {
    bindgen::builder()
        .header_contents("all.h", "#include <infiniband/verbs.h>\n#include <rdma/rdma_cma.h>\n")
        .allowlist_type("ibv_.*|rdma_.*|verbs_context")
        .allowlist_var(
            "IBV_LINK_LAYER_.*|RAI_.*|RDMA_OPTION_.*|RDMA_UDP_QKEY|IBV_WC_STANDARD_FLAGS",
        )
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .layout_tests(false)
        .generate()
        .map_err(|error| format!("{error}; {CURE}"))?
        .write_to_file(out.join("layouts.rs"))?;
    Ok(())
}

/// Each symbol becomes a jump to the Rust function of its name. That is a refusal from
/// `unsupported`, unless src/exports.rs imports a real one over it.
fn write_exports(out: &Path, symbols: &[Symbol]) -> Result<()> {
    let (mut refusals, mut exports) = (String::new(), String::new());
    for Symbol { name, version, is_data } in symbols {
        let version = version.as_ref().map(|it| format!(", \"{it}\"")).unwrap_or_default();
        if *is_data {
            writeln!(exports, "export_data!({name}{version});")?;
        } else {
            writeln!(refusals, "refuse!({name}, {});", failure_style(name))?;
            writeln!(exports, "export!({name}{version});")?;
        }
    }
    for minor in FABRIC {
        writeln!(exports, "export_fi_getinfo!(fi_getinfo_1_{minor}, \"FABRIC_1.{minor}\");")?;
    }
    fs::write(out.join("refusals.rs"), refusals)?;
    fs::write(out.join("exports.rs"), exports)?;
    Ok(())
}

/// How the manual says that the call fails.
fn failure_style(name: &str) -> &'static str {
    let is_one_of = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
    let makers =
        ["ibv_alloc_", "ibv_create_", "ibv_import_", "ibv_reg_", "verbs_open_", "_verbs_init_"];
    if is_one_of(&makers) || name.ends_with("_str") {
        "or_null"
    } else if name.starts_with("ibv_") {
        "or_errno"
    } else {
        "or_minus_one"
    }
}
