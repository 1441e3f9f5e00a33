//! The listings in `tests/api/`, which record what is promised.

use std::fs;
use std::path::Path;
use std::process::Command;

/// Panics with a diff, and the command that accepts it, unless `tests/api/NAME` holds `actual`.
#[track_caller]
pub fn assert_listing(name: &str, actual: &str) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let promised = root.join("api").join(name);
    if fs::read_to_string(&promised).is_ok_and(|promised| promised == actual) {
        return;
    }
    let fresh = std::env::current_exe().unwrap().with_file_name(name);
    // An earlier run as root may own it.
    let _ = fs::remove_file(&fresh);
    fs::write(&fresh, actual).unwrap();
    let diff = Command::new("diff").arg("-uN").args([&promised, &fresh]).output().unwrap().stdout;
    panic!(
        "the code differs from tests/api/{name}:\n\n{}\nAdding is fine; a line that changes or goes may \
         break a promise. To accept it, run:\n\n    cp '{}' '{}'\n",
        String::from_utf8_lossy(&diff),
        fresh.display(),
        promised.display(),
    );
}
