/* Allow-lists of system calls, as seccomp filters.
 *
 * The first rule that fits a call decides it. A call that no rule names fails with ENOSYS, as on an older
 * kernel, so that a newer library falls back; one whose arguments fit no rule fails with EPERM. The kernel
 * logs both, with the call's number, as audit records of type 1326. A call through another architecture's
 * entry kills the process. */
#pragma once

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>

#define SYSCALL_TESTS_MAX 3
#define SYSCALL_FILTER_MAX_STEPS 1024

/* Sees the low 32 bits of an argument, so it suits flags, descriptors and requests, and not pointers. */
typedef struct {
    uint8_t index;
    uint32_t mask, value;
} SyscallTest;

typedef struct {
    int number;
    uint32_t action;
    SyscallTest tests[SYSCALL_TESTS_MAX]; /* all must hold */
} SyscallRule;

/* clang-format off */
#define ARG_IS(index, value) { index, UINT32_MAX, (uint32_t)(value) }
#define ARG_MASKED(index, mask, value) { index, (uint32_t)(mask), (uint32_t)(value) }

#define SYSCALL_ALLOW(name) { SYS_##name, SECCOMP_RET_ALLOW }
#define SYSCALL_ALLOW_IF(name, ...) { SYS_##name, SECCOMP_RET_ALLOW, { __VA_ARGS__ } }
#define SYSCALL_REFUSE_IF(name, ...) { SYS_##name, SECCOMP_RET_ERRNO | EPERM, { __VA_ARGS__ } }
/* The caller waits until the holder of the filter's listener has answered; see seccomp_unotify(2). */
#define SYSCALL_NOTIFY_IF(name, ...) { SYS_##name, SECCOMP_RET_USER_NOTIF, { __VA_ARGS__ } }
/* For a call that is expected, and so not logged: it does nothing, and gives this errno, or succeeds for 0. */
#define SYSCALL_ANSWER(name, number) { SYS_##name, SECCOMP_RET_ERRNO | (number) }
#define SYSCALLS_END { -1 }
/* clang-format on */

/* What any process needs of its memory, threads, signals, clocks and open descriptors. None of it opens or
 * names a file, makes a socket or a process, or changes a file's owner, mode or attributes. */
extern const SyscallRule syscalls_basic[];
/* Makes it seem, to libraries that look for their settings, that there are no files. */
extern const SyscallRule syscalls_no_files[];

typedef struct {
    struct sock_filter steps[SYSCALL_FILTER_MAX_STEPS];
    unsigned short count;
} SyscallProgram;

typedef struct {
    SyscallProgram quiet, logged;
} SyscallFilter;

/* `lists` ends with NULL, and each of them with SYSCALLS_END. Free the result with g_free(). */
SyscallFilter *syscall_filter_new(const SyscallRule *const *lists);

/* Both need no_new_privs, make only system calls, and set errno if they fail. The first is for a process with
 * one thread, and gives a listener if `listener_fd` is not NULL. */
bool syscall_filter_apply(const SyscallFilter *filter, int *listener_fd);
bool syscall_filter_apply_to_all_threads(const SyscallFilter *filter);
