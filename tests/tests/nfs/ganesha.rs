//! Debian's nfs-ganesha, exporting a tmpfs from a mount namespace of its own.

use std::net::TcpStream;
use std::path::PathBuf;

use lab::{Command, Host, Process, Signal, wait_until};

/// NFS 3 names the export by this path, and NFS 4 as `/export`.
pub const PATH: &str = "/run/export";

const CONFIGURATION: &str = "
    NFS_CORE_PARAM {
        Protocols = 3, 4; MNT_Port = 20048;
        Enable_NLM = false; Enable_RQUOTA = false; Enable_UDP = false;
    }
    NFSV4 { Graceless = true; Only_Numeric_Owners = true; }
    NFS_KRB5 { Active_krb5 = false; }
    EXPORT {
        Export_Id = 1; Path = /run/export; Pseudo = /export;
        Squash = None; SecType = sys; @ACCESS@
        FSAL { Name = VFS; }
    }
";

pub struct Ganesha {
    host: Host,
    /// NFS 3 has to register with it. It also keeps the mounts while the server is down.
    rpcbind: Process,
    server: Option<Process>,
}

impl Ganesha {
    pub fn new(host: &Host) -> Self {
        Self::with_access(host, "Access_Type = RW;")
    }

    /// Only the addresses of the lab's host `b` may write.
    pub fn read_only_to_clients(host: &Host) -> Self {
        let own = "CLIENT { Clients = 127.0.0.1, ::1, 192.0.2.2, 2001:db8::2; Access_Type = RW; }";
        Self::with_access(host, &format!("Access_Type = RO; {own}"))
    }

    fn with_access(host: &Host, access: &str) -> Self {
        let configuration = CONFIGURATION.replace("@ACCESS@", access);
        let script = format!(
            "mount -t tmpfs run /run
             mount -t tmpfs state /var/lib/nfs
             mkdir /run/rpcbind {PATH}
             mount -t tmpfs -o size=2g export {PATH}
             cat >/run/ganesha.conf
             exec rpcbind -f"
        );
        let rpcbind = host.command("sh").args(["-ec", &script]).stdin(configuration).spawn();
        wait_until("rpcbind", || {
            assert!(rpcbind.is_running(), "{rpcbind}");
            host.run(|| TcpStream::connect("[::1]:111")).is_ok()
        });
        Self { host: host.clone(), rpcbind, server: None }
    }

    /// The exported directory. The server caches, so fill it before the start.
    pub fn export(&self) -> PathBuf {
        format!("/proc/{}/root{PATH}", self.rpcbind.id()).into()
    }

    pub fn start(&mut self) {
        let server =
            self.inside("ganesha.nfsd -F -f /run/ganesha.conf -L STDERR -p /run/pid").spawn();
        server.wait_for_line("NFS SERVER INITIALIZED");
        self.server = Some(server);
    }

    pub fn kill(&mut self) {
        self.server.take().expect("a running server").stop(Signal::KILL);
    }

    /// Leaves about `bytes` free.
    pub fn shrink(&self, bytes: usize) {
        let disk = rustix::fs::statvfs(self.export()).unwrap();
        let size = (disk.f_blocks - disk.f_bfree) * disk.f_frsize + bytes as u64;
        self.inside(&format!("mount -o remount,size={size} {PATH}")).succeed();
    }

    fn inside(&self, words: &str) -> Command {
        // Entering a mount namespace leaves a chroot, unless the root is taken over too.
        let enter = format!("--mount --root --wd --target {}", self.rpcbind.id());
        self.host.command("nsenter").words(&enter).words(words)
    }
}
