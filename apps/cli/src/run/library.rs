//! Finding the stand-in library, and making the dynamic linker take it.

use std::env;
use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::failure::{Failure, Result};

const FILE: &str = "libplacewire_verbs.so";
const NAMES: [&str; 4] = ["libibverbs.so.1", "librdmacm.so.1", "libibverbs.so", "librdmacm.so"];

/// Preloading wins over a program's own search path. The directory of names serves programs that
/// open either library with `dlopen`.
pub fn select(command: &mut Command, this: &Path) -> Result<()> {
    let library = find(this)?;
    let names = directory_of_names(&library).filter(|names| fits_a_list(names));
    let preload = match &names {
        _ if fits_a_list(&library) => library,
        Some(names) => names.join(NAMES[0]),
        None => {
            return Err(Failure::new(format_args!(
                "{} cannot be preloaded; move it to a path with no space, colon or $",
                library.display()
            )));
        }
    };
    // Last, since the sanitizers' runtimes have to come first.
    let mut preloads = env::var_os("LD_PRELOAD").unwrap_or_default();
    preloads.extend([if preloads.is_empty() { "" } else { ":" }.as_ref(), preload.as_os_str()]);
    command.env("LD_PRELOAD", preloads);
    // AddressSanitizer refuses to come second, though nothing that we take the place of concerns it.
    let mut sanitizer = OsString::from("verify_asan_link_order=0:");
    sanitizer.extend(env::var_os("ASAN_OPTIONS"));
    command.env("ASAN_OPTIONS", sanitizer);
    if let Some(mut path) = names.map(OsString::from) {
        // An empty entry would stand for the working directory.
        if let Some(rest) = env::var_os("LD_LIBRARY_PATH").filter(|rest| !rest.is_empty()) {
            path.extend([":".as_ref(), rest.as_os_str()]);
        }
        command.env("LD_LIBRARY_PATH", path);
    }
    Ok(())
}

/// Never `lib` itself: the library calls itself libibverbs.so.1, so `ldconfig` would then give it
/// to every program.
fn find(this: &Path) -> Result<PathBuf> {
    let beside = this.parent().unwrap_or(this);
    let places = [beside.to_path_buf(), beside.parent().unwrap_or(beside).join("lib/placewire")];
    places.iter().map(|place| place.join(FILE)).find(|path| path.is_file()).ok_or_else(|| {
        Failure::new(format_args!(
            "{FILE} is in neither {} nor {}; `cargo install` leaves it out, so run `make install` \
             in placewire's source, or `make build` and copy it from target/release",
            places[0].display(),
            places[1].display()
        ))
    })
}

/// The dynamic linker has no way to quote these characters.
fn fits_a_list(path: &Path) -> bool {
    !path.as_os_str().as_bytes().iter().any(|byte| b" :;$".contains(byte))
}

/// Links to the library under the system's names, in the user's cache. `None` if there is no
/// such place that only this user can change.
fn directory_of_names(library: &Path) -> Option<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))?;
    let mut hasher = DefaultHasher::new();
    library.hash(&mut hasher);
    let directory = cache.join(format!("placewire/verbs-{:016x}", hasher.finish()));

    if !is_private(&directory) {
        return None;
    }
    DirBuilder::new().recursive(true).mode(0o755).create(&directory).ok()?;
    // Under /tmp, another user may have made part of the path in the meantime.
    let directory = fs::canonicalize(directory).ok().filter(|directory| is_private(directory))?;
    let is_linked = |name: &str| {
        // It may be there already, from an earlier run or from another rank.
        let _ = symlink(library, directory.join(name));
        fs::read_link(directory.join(name)).is_ok_and(|target| target == library)
    };
    NAMES.into_iter().all(is_linked).then_some(directory)
}

/// Whether only this user and root can change what exists of `path`.
fn is_private(path: &Path) -> bool {
    let user = rustix::process::geteuid().as_raw();
    path.ancestors().filter_map(|path| fs::metadata(path).ok()).all(|found| {
        let is_open = found.mode() & (libc::S_IWOTH | libc::S_ISVTX) == libc::S_IWOTH;
        (found.uid() == user || found.uid() == 0) && !is_open
    })
}
