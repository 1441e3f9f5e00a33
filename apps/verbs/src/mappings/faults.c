/* Leaving a copy that has faulted. Rust cannot call a function that returns twice. */
#include <setjmp.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <ucontext.h>

struct attempt {
    sigjmp_buf way_out;
    uintptr_t start;
    size_t len;
};

/* In any other model, a thread's first look at it may allocate, which a handler must not. */
static __thread struct attempt *volatile current __attribute__((tls_model("initial-exec")));

bool placewire_attempt(uintptr_t start, size_t len, void (*copy)(void *), void *argument)
{
    struct attempt attempt;
    attempt.start = start, attempt.len = len;
    /* Saving the signal mask would take a system call. */
    if (sigsetjmp(attempt.way_out, 0)) {
        current = NULL;
        return false;
    }
    current = &attempt;
    copy(argument);
    current = NULL;
    return true;
}

/* Returns only if the fault at `address` is not that of an attempt. */
void placewire_abandon(uintptr_t address, const ucontext_t *context)
{
    if (current && address - current->start < current->len) {
        pthread_sigmask(SIG_SETMASK, &context->uc_sigmask, NULL);
        siglongjmp(current->way_out, 1);
    }
}
