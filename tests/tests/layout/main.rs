//! The rules of the source's layout: imports point one way, and each layer has one table of durations.

mod imports;

use std::path::{Path, PathBuf};

use imports::Crate;

/// The root of each crate but the test suites.
fn crate_roots() -> Vec<PathBuf> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let apps = top.join("apps").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let others = ["bench", "nic", "stack", "sys", "tests", "tests/fuzz"].map(|name| top.join(name));
    let root = |folder: PathBuf| {
        ["src/lib.rs", "src/main.rs"].map(|it| folder.join(it)).into_iter().find(|it| it.exists())
    };
    apps.chain(others).map(|folder| root(folder).unwrap()).collect()
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let mut found = String::new();
    for root in crate_roots() {
        for circle in Crate::read(&root).circles() {
            found += &format!("{}:\n    {}\n", root.display(), circle.join("\n    "));
        }
    }
    assert!(found.is_empty(), "\n{found}");
}

#[test]
fn each_duration_is_in_the_table_of_its_layer() {
    let files =
        crate_roots().into_iter().flat_map(|root| Crate::read(&root).files_with_durations());
    let is_product = |file: &PathBuf| {
        let from_top = file.strip_prefix(Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap());
        !["bench", "tests"].iter().any(|folder| from_top.as_ref().unwrap().starts_with(folder))
    };
    let strays: Vec<_> = files.filter(|it| is_product(it) && !it.ends_with("timing.rs")).collect();
    assert!(strays.is_empty(), "move the constants to the layer's timing.rs: {strays:#?}");
}

fn crate_of(files: &[(&str, &str)]) -> Crate {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    Crate::read(&folder.path().join("lib.rs"))
}

fn circles_of(files: &[(&str, &str)]) -> usize {
    crate_of(files).circles().len()
}

#[test]
fn a_duration_is_found_in_an_impl_in_a_function_and_as_a_timespec() {
    let has_one = |text| !crate_of(&[("lib.rs", text)]).files_with_durations().is_empty();
    assert!(has_one("const A: [Duration; 1] = [B];"));
    assert!(has_one("impl A { pub const B: Duration = C; }"));
    assert!(has_one("fn a() { static B: Timespec = C; }"));
    assert!(!has_one("const fn a(b: &'static std::time::Duration) { const C: u8 = 1; }"));
}

#[test]
fn a_circle_is_found_through_a_reexport_a_macro_a_glob_and_a_folder() {
    let lib = ("lib.rs", "mod a; mod b; pub use b::B;");
    let a = ("a.rs", "pub struct A(crate::B);");
    assert_eq!(circles_of(&[lib, a, ("b.rs", "pub struct B;")]), 0);
    assert_eq!(circles_of(&[lib, a, ("b.rs", "use super::a::A; pub struct B;")]), 1);
    assert_eq!(circles_of(&[lib, a, ("b.rs", "pub struct B; m!(crate::a::A);")]), 1);
    assert_eq!(circles_of(&[lib, a, ("b.rs", "use crate::a::*; pub struct B(A);")]), 1);
    assert_eq!(circles_of(&[lib, a, ("b.rs", "pub struct B; m!(0..crate::a::A);")]), 1);
    let folder = [("b/mod.rs", "mod c; pub struct B;"), ("b/c.rs", "use crate::a::A;")];
    assert_eq!(circles_of(&[lib, a, folder[0], folder[1]]), 1);
    assert_eq!(
        circles_of(&[lib, a, ("b.rs", "pub struct B; #[cfg(test)] mod t { use crate::a::A; }")]),
        0
    );
}
