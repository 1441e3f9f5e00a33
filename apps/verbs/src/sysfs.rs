//! The files in /sys and /dev by which programs know of a device. Only they see them.
//!
//! A path among them is led into a tree under the directory that `run` has named, and removes. Each
//! state of the port has its own tree, so no reader sees one half written.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::Ipv6Addr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, slice};

use crate::abi::call::{Failure, INVALID, Result, guard, require};
use crate::ibv::device::ibv_get_device_guid;
use crate::objects::device::{GIDS, NAME, NODE};
use crate::objects::port;
use crate::settings::is_roce;

const ROOTS: [&[u8]; 4] = [
    b"/sys/class/infiniband",
    b"/sys/class/infiniband_verbs",
    b"/sys/class/misc/rdma_cm",
    b"/dev/infiniband",
];

#[inline]
pub fn is_ours(path: &CStr) -> bool {
    let below = |root: &&[u8]| path.to_bytes().strip_prefix(*root);
    ROOTS.iter().filter_map(below).any(|rest| matches!(rest.first(), None | Some(b'/')))
}

fn in_groups(bytes: &[u8]) -> String {
    Vec::from_iter(bytes.chunks(2).map(|pair| format!("{:02x}{:02x}", pair[0], pair[1]))).join(":")
}

fn interface_name(index: u32) -> Option<String> {
    let mut name = [0; libc::IF_NAMESIZE];
    // SAFETY: there is room for any name, which it ends with a 0.
    unsafe {
        let found = libc::if_indextoname(index, name.as_mut_ptr());
        (!found.is_null()).then(|| CStr::from_ptr(found).to_string_lossy().into())
    }
}

/// Each file below /sys/class, with its line.
fn files() -> Result<Vec<(String, String)>> {
    let guid = in_groups(&ibv_get_device_guid().to_ne_bytes());
    let (gids, is_active) =
        port::get().map(|port| (Vec::from_iter(port.gids()), port.is_active()))?;
    let (name, mut files) = (NAME.to_string_lossy(), Vec::new());
    let mut add =
        |path: &str, line: &str| files.push((format!("infiniband/{name}/{path}"), line.into()));
    add("node_type", if is_roce() { "1: CA" } else { "4: RNIC" });
    add("node_guid", &guid);
    add("sys_image_guid", &guid);
    add("node_desc", "placewire");
    add("fw_ver", env!("CARGO_PKG_VERSION"));
    add("device/numa_node", "-1");
    add(&format!("device/infiniband_verbs/{NODE}/ibdev"), &name);
    add("ports/1/state", if is_active { "4: ACTIVE" } else { "1: DOWN" });
    add("ports/1/phys_state", if is_active { "5: LinkUp" } else { "3: Disabled" });
    add("ports/1/link_layer", "Ethernet");
    add("ports/1/rate", "10 Gb/sec (1X QDR)");
    add("ports/1/lid", "0x0");
    add("ports/1/sm_lid", "0x0");
    add("ports/1/pkeys/0", "0xffff");
    for index in 0..GIDS as u32 {
        let local = gids.iter().find(|gid| gid.0 == index).map(|gid| gid.1);
        let gid = local.map_or(Ipv6Addr::UNSPECIFIED, |local| local.gid());
        add(&format!("ports/1/gids/{index}"), &in_groups(&gid.octets()));
        let Some((local, interface)) =
            local.and_then(|it| Some((it, interface_name(it.interface)?)))
        else {
            continue;
        };
        add(
            &format!("ports/1/gid_attrs/types/{index}"),
            if is_roce() { "RoCE v2" } else { "IB/RoCE v1" },
        );
        add(&format!("ports/1/gid_attrs/ndevs/{index}"), &interface);
        // Programs take the first that they find there, so there is only the first GID's.
        if index == gids[0].0 {
            add(&format!("device/net/{interface}/ifindex"), &local.interface.to_string());
        }
    }
    files.push(("infiniband_verbs/abi_version".into(), "6".into()));
    files.push((format!("infiniband_verbs/{NODE}/abi_version"), "1".into()));
    files.push((format!("infiniband_verbs/{NODE}/ibdev"), name.into()));
    files.push(("misc/rdma_cm/abi_version".into(), "4".into()));
    Ok(files)
}

fn write_tree(root: &Path, files: &[(String, String)]) -> Result {
    for (path, line) in files {
        let path = root.join("sys/class").join(path);
        fs::create_dir_all(path.parent().ok_or(INVALID)?)?;
        fs::write(path, format!("{line}\n"))?;
    }
    let nodes = root.join("dev/infiniband");
    fs::create_dir_all(&nodes)?;
    Ok([NODE, "rdma_cm"].into_iter().try_for_each(|node| symlink("/dev/null", nodes.join(node)))?)
}

fn current_tree() -> Result<PathBuf> {
    let directory = PathBuf::from(env::var_os("PLACEWIRE_RUN_FILES").ok_or(INVALID)?);
    let _ = DirBuilder::new().mode(0o700).create(&directory);
    require(fs::symlink_metadata(&directory)?.uid() == rustix::process::geteuid().as_raw())?;
    let (files, mut hasher) = (files()?, DefaultHasher::new());
    files.hash(&mut hasher);
    let tree = directory.join(format!("{:016x}", hasher.finish()));
    if !tree.exists() {
        let draft = directory.join(format!("draft-{}", rustix::thread::gettid().as_raw_nonzero()));
        // Another process may have been quicker.
        if write_tree(&draft, &files).and_then(|()| Ok(fs::rename(&draft, &tree)?)).is_err() {
            fs::remove_dir_all(draft)?;
        }
    }
    Ok(tree)
}

fn translate(path: &[u8]) -> Result<PathBuf> {
    Ok(current_tree()?.join(OsStr::from_bytes(&path[1..])))
}

/// Makes `call` with the path that one of ours stands for. It owns nothing meanwhile.
#[cold]
#[inline(never)]
pub fn redirect<T>(path: &CStr, call: impl FnOnce(*const c_char) -> T) -> T {
    let mut real = [0u8; libc::PATH_MAX as usize];
    let found = guard("sysfs", || {
        let found = translate(path.to_bytes())?;
        let bytes = found.as_os_str().as_bytes();
        require(bytes.len() < real.len()).map(|()| real[..bytes.len()].copy_from_slice(bytes))
    });
    call(if found.is_ok() { real.as_ptr().cast() } else { path.as_ptr() })
}

pub unsafe extern "C" fn ibv_read_sysfs_file(
    directory: *const c_char,
    file: *const c_char,
    out: *mut u8,
    room: usize,
) -> c_int {
    // SAFETY: the program vouches for its strings and its room.
    let ([directory, file], out) = unsafe {
        (
            [directory, file].map(|it| CStr::from_ptr(it).to_bytes()),
            slice::from_raw_parts_mut(out, room),
        )
    };
    let read = guard("ibv_read_sysfs_file", || {
        let text = fs::read(OsStr::from_bytes(&[directory, b"/", file].concat()))?;
        let line = text.strip_suffix(b"\n").unwrap_or(&text);
        let out = out.get_mut(..=line.len()).ok_or(Failure::plain(libc::EOVERFLOW))?;
        out.copy_from_slice(&[line, &[0]].concat());
        Ok(line.len() as c_int)
    });
    read.unwrap_or(-1)
}
