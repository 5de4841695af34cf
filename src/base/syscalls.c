/* A filter is a chain of comparisons in the order of its rules. The kernel works out once which calls are
 * allowed whatever their arguments, and does not run the filter for those, so its length costs little.
 *
 * Logging is a property of a whole filter. Expected refusals and notifications therefore go into a second,
 * quiet one, and the logged one lets them pass; the kernel takes the stricter answer. */
#include "base/syscalls.h"

#include <fcntl.h>
#include <glib.h>
#include <linux/audit.h>
#include <sched.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#define NAMESPACE_FLAGS                                                                                      \
    (CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID |            \
     CLONE_NEWNET)

const SyscallRule syscalls_basic[] = {
    SYSCALL_ALLOW(read),
    SYSCALL_ALLOW(readv),
    SYSCALL_ALLOW(pread64),
    SYSCALL_ALLOW(preadv),
    SYSCALL_ALLOW(write),
    SYSCALL_ALLOW(writev),
    SYSCALL_ALLOW(pwrite64),
    SYSCALL_ALLOW(pwritev),
    SYSCALL_ALLOW(lseek),
    SYSCALL_ALLOW(close),
    SYSCALL_ALLOW(dup),
    SYSCALL_ALLOW(fstat),
    SYSCALL_ALLOW(newfstatat), /* which is how glibc makes an fstat() */
    SYSCALL_ALLOW_IF(fcntl, ARG_IS(1, F_GETFD)),
    SYSCALL_ALLOW_IF(fcntl, ARG_IS(1, F_SETFD)),
    SYSCALL_ALLOW_IF(fcntl, ARG_IS(1, F_GETFL)),
    SYSCALL_ALLOW_IF(fcntl, ARG_IS(1, F_SETFL), ARG_MASKED(2, O_ASYNC, 0)),
    SYSCALL_ALLOW_IF(fcntl, ARG_IS(1, F_DUPFD)),
    SYSCALL_ALLOW_IF(fcntl, ARG_IS(1, F_DUPFD_CLOEXEC)),
    SYSCALL_ALLOW_IF(ioctl, ARG_IS(1, FIONBIO)),
    SYSCALL_ALLOW_IF(ioctl, ARG_IS(1, FIONREAD)),
    SYSCALL_ALLOW_IF(ioctl, ARG_IS(1, TCGETS)), /* isatty() */

    SYSCALL_ALLOW(poll),
    SYSCALL_ALLOW(ppoll),
    SYSCALL_ALLOW(epoll_create1),
    SYSCALL_ALLOW(epoll_ctl),
    SYSCALL_ALLOW(epoll_wait),
    SYSCALL_ALLOW(epoll_pwait),
    SYSCALL_ALLOW(eventfd2),
    SYSCALL_ALLOW(timerfd_create),
    SYSCALL_ALLOW(timerfd_settime),
    SYSCALL_ALLOW(timerfd_gettime),

    SYSCALL_ALLOW(brk),
    SYSCALL_ALLOW(mmap),
    SYSCALL_ALLOW(mremap),
    SYSCALL_ALLOW(munmap),
    SYSCALL_ALLOW(mprotect),
    SYSCALL_ALLOW(madvise),

    /* The flags of clone3() lie in memory, where a filter cannot read them. glibc falls back to clone(). */
    SYSCALL_ANSWER(clone3, ENOSYS),
    SYSCALL_ALLOW_IF(clone, ARG_MASKED(0, CLONE_THREAD | NAMESPACE_FLAGS, CLONE_THREAD)),
    SYSCALL_ALLOW(futex),
    SYSCALL_ALLOW(set_robust_list),
    SYSCALL_ALLOW(rseq),
    SYSCALL_ALLOW(sched_yield),
    SYSCALL_ALLOW(sched_getaffinity),
    SYSCALL_ALLOW_IF(prctl, ARG_IS(0, PR_SET_NAME)),
    SYSCALL_ALLOW_IF(prctl, ARG_IS(0, PR_GET_NAME)),
    SYSCALL_ALLOW_IF(prctl, ARG_IS(0, PR_GET_DUMPABLE)),
    SYSCALL_ALLOW(exit),
    SYSCALL_ALLOW(exit_group),

    SYSCALL_ALLOW(rt_sigaction),
    SYSCALL_ALLOW(rt_sigprocmask),
    SYSCALL_ALLOW(rt_sigreturn),
    SYSCALL_ALLOW(sigaltstack),
    SYSCALL_ALLOW(restart_syscall),
    SYSCALL_ALLOW(tgkill), /* it reaches no further than the PID namespace */

    SYSCALL_ALLOW(clock_gettime),
    SYSCALL_ALLOW(clock_getres),
    SYSCALL_ALLOW(clock_nanosleep),
    SYSCALL_ALLOW(nanosleep),
    SYSCALL_ALLOW(gettimeofday),
    SYSCALL_ALLOW(time),

    SYSCALL_ALLOW(getpid),
    SYSCALL_ALLOW(gettid),
    SYSCALL_ALLOW(getuid),
    SYSCALL_ALLOW(geteuid),
    SYSCALL_ALLOW(getgid),
    SYSCALL_ALLOW(getegid),
    SYSCALL_ALLOW(getrandom),
    SYSCALL_ALLOW(uname),
    SYSCALL_ALLOW(sysinfo),
    SYSCALL_ALLOW(prlimit64), /* with no capability, a hard limit can only fall */
    SYSCALLS_END,
};

const SyscallRule syscalls_no_files[] = {
    SYSCALL_ANSWER(open, ENOENT),
    SYSCALL_ANSWER(openat, ENOENT),
    SYSCALL_ANSWER(access, ENOENT),
    SYSCALLS_END,
};

static void emit(SyscallProgram *program, uint16_t code, uint32_t value, uint8_t if_true, uint8_t if_false)
{
    g_assert(program->count < SYSCALL_FILTER_MAX_STEPS);
    program->steps[program->count++] = (struct sock_filter){ code, if_true, if_false, value };
}

static void emit_load(SyscallProgram *program, size_t offset)
{
    emit(program, BPF_LD | BPF_W | BPF_ABS, (uint32_t)offset, 0, 0);
}

static void emit_skip_unless(SyscallProgram *program, uint32_t value, size_t steps)
{
    emit(program, BPF_JMP | BPF_JEQ | BPF_K, value, 0, (uint8_t)steps);
}

static void emit_return(SyscallProgram *program, uint32_t action)
{
    emit(program, BPF_RET | BPF_K, action, 0, 0);
}

static size_t test_count(const SyscallRule *rule)
{
    size_t count = 0;
    while (count < SYSCALL_TESTS_MAX && rule->tests[count].mask)
        count++;
    return count;
}

/* Starts and ends with the call's number loaded. */
static void emit_rule(SyscallProgram *program, const SyscallRule *rule)
{
    const size_t steps_per_test = 3, tests = test_count(rule);
    emit_skip_unless(program, (uint32_t)rule->number, tests ? tests * steps_per_test + 2 : 1);
    for (size_t i = 0; i < tests; i++) {
        const SyscallTest *test = &rule->tests[i];
        emit_load(program, offsetof(struct seccomp_data, args) + test->index * sizeof(uint64_t));
        emit(program, BPF_ALU | BPF_AND | BPF_K, test->mask, 0, 0);
        emit_skip_unless(program, test->value, (tests - 1 - i) * steps_per_test + 1);
    }
    emit_return(program, rule->action);
    if (tests)
        emit_load(program, offsetof(struct seccomp_data, nr));
}

static bool is_answer(const SyscallRule *rule)
{
    return (rule->action & SECCOMP_RET_ACTION_FULL) == SECCOMP_RET_ERRNO && test_count(rule) == 0;
}

SyscallFilter *syscall_filter_new(const SyscallRule *const *lists)
{
    SyscallFilter *filter = g_new0(SyscallFilter, 1);
    SyscallProgram *quiet = &filter->quiet, *logged = &filter->logged;
    emit_load(quiet, offsetof(struct seccomp_data, nr));
    /* The numbers of x32 calls have a high bit set, so no rule names them. */
    emit_load(logged, offsetof(struct seccomp_data, arch));
    emit(logged, BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 1, 0);
    emit_return(logged, SECCOMP_RET_KILL_PROCESS);
    emit_load(logged, offsetof(struct seccomp_data, nr));
    /* Whatever the rules say of seccomp(), the first filter must let the second be loaded. */
    const SyscallTest is_logged = ARG_MASKED(1, SECCOMP_FILTER_FLAG_LOG, SECCOMP_FILTER_FLAG_LOG);
    emit_rule(quiet, &(SyscallRule)SYSCALL_ALLOW_IF(seccomp, is_logged));
    emit_rule(logged, &(SyscallRule)SYSCALL_REFUSE_IF(seccomp, is_logged));

    enum {
        UNNAMED,
        UNDECIDED,
        DECIDED
    };
    uint8_t states[1024] = { UNNAMED };
    for (; *lists; lists++) {
        for (const SyscallRule *rule = *lists; rule->number >= 0; rule++) {
            g_assert((size_t)rule->number < sizeof states);
            uint8_t *state = &states[rule->number];
            if (*state == DECIDED)
                continue;
            SyscallRule audited = *rule;
            if (rule->action == SECCOMP_RET_USER_NOTIF || (*state == UNNAMED && is_answer(rule))) {
                emit_rule(quiet, rule);
                audited.action = SECCOMP_RET_ALLOW;
            }
            emit_rule(logged, &audited);
            *state = test_count(rule) ? UNDECIDED : DECIDED;
        }
    }
    for (int number = 0; number < (int)sizeof states; number++)
        if (states[number] == UNDECIDED)
            emit_rule(logged, &(SyscallRule){ number, SECCOMP_RET_ERRNO | EPERM });
    emit_return(logged, SECCOMP_RET_ERRNO | ENOSYS);
    emit_return(quiet, SECCOMP_RET_ALLOW);
    return filter;
}

static int load(const SyscallProgram *program, unsigned flags)
{
    struct sock_fprog text = { program->count, (struct sock_filter *)program->steps };
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &text);
}

/* A signal, such as the one that holds a VMM to its share of CPU, would otherwise break off a call that the
 * listener is already dealing with, and it would get that call again. Linux has the flag from 5.19. */
static int load_with_listener(const SyscallProgram *program)
{
    int fd = load(program, SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
    return fd < 0 && errno == EINVAL ? load(program, SECCOMP_FILTER_FLAG_NEW_LISTENER) : fd;
}

bool syscall_filter_apply(const SyscallFilter *filter, int *listener_fd)
{
    int result = listener_fd ? load_with_listener(&filter->quiet) : load(&filter->quiet, 0);
    if (listener_fd)
        *listener_fd = result;
    return result >= 0 && load(&filter->logged, SECCOMP_FILTER_FLAG_LOG) == 0;
}

bool syscall_filter_apply_to_all_threads(const SyscallFilter *filter)
{
    const unsigned all = SECCOMP_FILTER_FLAG_TSYNC | SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
    return load(&filter->quiet, all) == 0 && load(&filter->logged, all | SECCOMP_FILTER_FLAG_LOG) == 0;
}
