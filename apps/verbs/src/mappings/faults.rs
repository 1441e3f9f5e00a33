//! Turns a fault in one of our copies into its failure, and passes every other to the program.
//!
//! Our handler stands in front of the program's, with that one's mask and flags. The calls that we
//! interpose keep it there, and out of the program's sight.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicUsize};
use std::{mem, ptr};

use libc::{SA_RESETHAND, SA_SIGINFO, SIG_DFL, SIG_IGN, SIGBUS, SIGSEGV, sighandler_t, siginfo_t};
use rustix::process::getpid;

type Handler = extern "C-unwind" fn(c_int, *mut siginfo_t, *mut c_void);
type Copier<'a> = &'a mut dyn FnMut();

// faults.c
unsafe extern "C" {
    fn placewire_attempt(
        start: usize,
        len: usize,
        copy: unsafe extern "C" fn(*mut c_void),
        argument: *mut c_void,
    ) -> bool;
    fn placewire_abandon(address: *mut c_void, context: *mut c_void);
}

unsafe extern "C" {
    /// glibc's other name for `sigaction`, which we do not interpose.
    fn __sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int;
}

/// What the program wants done at a signal.
struct Disposition {
    handler: AtomicUsize,
    flags: AtomicI32,
}

static DISPOSITIONS: [Disposition; 2] =
    [const { Disposition { handler: AtomicUsize::new(SIG_DFL), flags: AtomicI32::new(0) } }; 2];
/// The process whose dispositions they are, once we catch faults. A child of `vfork` shares them.
static OWNER: AtomicI32 = AtomicI32::new(0);

thread_local! {
    static IS_UNBLOCKED: Cell<bool> = const { Cell::new(false) };
}

fn disposition(signal: c_int) -> &'static Disposition {
    &DISPOSITIONS[usize::from(signal == SIGBUS)]
}

fn ours() -> sighandler_t {
    static HANDLER: Handler = on_fault;
    HANDLER as sighandler_t
}

/// Installs our handler, once.
pub fn catch() {
    extern "C" fn set_owner() {
        OWNER.store(getpid().as_raw_pid(), SeqCst);
    }
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        set_owner();
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::pthread_atfork(None, None, Some(set_owner)) };
        [SIGSEGV, SIGBUS].into_iter().for_each(step_in_front);
    });
}

/// Runs `copy`. False if it faulted in the `len` bytes at `start`, and was left there.
#[inline]
pub fn attempt(start: usize, len: usize, mut copy: Copier) -> bool {
    unsafe extern "C" fn run(copy: *mut c_void) {
        // SAFETY: it is the argument below.
        unsafe { (*copy.cast::<Copier>())() }
    }
    if !IS_UNBLOCKED.get() {
        unblock();
    }
    // The kernel may name only the page of a fault.
    let slack = start & (rustix::param::page_size() - 1);
    // SAFETY: `copy` outlives the call, and owns nothing that a jump out of it would leak.
    unsafe { placewire_attempt(start - slack, len + slack, run, (&raw mut copy).cast()) }
}

/// A fault whose signal is blocked kills the process, whatever its handler.
#[cold]
fn unblock() {
    // SAFETY: a set of zeros is empty, and the old mask may be null.
    unsafe {
        let mut both = mem::zeroed();
        libc::sigaddset(&raw mut both, SIGSEGV);
        libc::sigaddset(&raw mut both, SIGBUS);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &raw const both, ptr::null_mut());
    }
    IS_UNBLOCKED.set(true);
}

/// This thread may have blocked the two signals.
pub fn note_new_mask() {
    IS_UNBLOCKED.set(false);
}

/// After a call that may have replaced the handler of `signal`, and told of the one before: puts
/// ours in front again, and the program's own in `old_handler` and `old_flags`.
pub fn note_new_handler(signal: c_int, old_handler: &mut sighandler_t, old_flags: &mut c_int) {
    if matches!(signal, SIGSEGV | SIGBUS) && OWNER.load(SeqCst) == getpid().as_raw_pid() {
        if *old_handler == ours() {
            let Disposition { handler, flags } = disposition(signal);
            (*old_handler, *old_flags) = (handler.load(SeqCst), flags.load(SeqCst));
        }
        step_in_front(signal);
    }
}

fn step_in_front(signal: c_int) {
    // SAFETY: zeros are a valid action, and our handler is of the kind that SA_SIGINFO asks for.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        __sigaction(signal, ptr::null(), &raw mut action);
        if action.sa_sigaction != ours() {
            disposition(signal).handler.store(action.sa_sigaction, SeqCst);
            disposition(signal).flags.store(action.sa_flags, SeqCst);
            action.sa_sigaction = ours();
            action.sa_flags = action.sa_flags & !SA_RESETHAND | SA_SIGINFO;
            __sigaction(signal, &raw const action, ptr::null_mut());
        }
    }
}

/// The program's handler may throw, or jump out, so this owns nothing.
extern "C-unwind" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes valid pointers, and the program's handler is of its flags' kind.
    // One that takes only the signal ignores the other two registers.
    unsafe {
        let was_sent = (*info).si_code <= 0;
        if !was_sent {
            placewire_abandon((*info).si_addr(), context);
        }
        let Disposition { handler, flags } = disposition(signal);
        match handler.load(SeqCst) {
            SIG_IGN if was_sent => {}
            SIG_DFL | SIG_IGN => {
                __sigaction(signal, &mem::zeroed(), ptr::null_mut());
                // With the same details, so that a core dump shows the fault and not us.
                let (process, thread) = (libc::getpid(), libc::gettid());
                libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, thread, signal, info);
            }
            theirs => {
                if flags.load(SeqCst) & SA_RESETHAND != 0 {
                    handler.store(SIG_DFL, SeqCst);
                }
                mem::transmute::<sighandler_t, Handler>(theirs)(signal, info, context);
            }
        }
    }
}
