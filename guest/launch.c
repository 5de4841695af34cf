/* The child borrows the agent's memory until it calls execve(), as after vfork(), so no page table is copied.
 * It is born in its cgroup, since moving there would wait for an RCU grace period. */
#include "launch.h"

#include "environment.h"
#include "wire/guest.h"

#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CHILD_STACK_BYTES (16 * KIB)

typedef enum {
    STEP_SESSION,
    STEP_USER,
    STEP_DIRECTORY,
    STEP_SEARCH,
    STEP_EXECUTE,
} Step;

typedef struct {
    const Launch *how;
    Step step;
    int failure; /* an errno */
    char program[PATH_MAX];
} Child;

/* libc has no clone3(). Returns the pid or a negative errno, and `func` must not return. */
static long clone_and_call(struct clone_args *args, void (*func)(Child *), Child *child)
{
#ifdef __x86_64__
    long result = SYS_clone3;
    __asm__ volatile("syscall\n\t"
                     "test %%rax, %%rax\n\t"
                     "jnz 1f\n\t"
                     "mov %%rdx, %%rdi\n\t"
                     "call *%%rbx\n\t"
                     "ud2\n"
                     "1:"
                     : "+a"(result)
                     : "D"(args), "S"(sizeof *args), "d"(child), "b"(func)
                     : "rcx", "r11", "cc", "memory");
    return result;
#else
#error "the guest agent supports only x86-64"
#endif
}

static bool enter_session(const Launch *how)
{
    for (int stream = 0; stream < 3; stream++)
        if (dup2(how->streams[stream], stream) < 0)
            return false;
    /* What follows may wait for a disk, and must not keep other commands' pipes open meanwhile. */
    return close_range(3, ~0U, 0) == 0 && setsid() >= 0 &&
           (!how->terminal || ioctl(STDIN_FILENO, TIOCSCTTY, 0) == 0) &&
           setpriority(PRIO_PROCESS, 0, 0) == 0 &&
           sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){ 0 }) == 0;
}

/* libc's wrappers would change every thread of the agent. The kernel makes the shared memory undumpable as
 * the ids change, so the user cannot trace this child to reach the agent. */
static bool become(const User *user)
{
    return syscall(SYS_setgroups, user->group_count, user->groups) == 0 &&
           syscall(SYS_setresgid, user->gid, user->gid, user->gid) == 0 &&
           syscall(SYS_setresuid, user->uid, user->uid, user->uid) == 0;
}

static bool try_program(Child *child, const char *directory, size_t length, const char *name)
{
    errno = ENAMETOOLONG;
    if (length + strlen(name) + 2 > sizeof child->program)
        return false;
    stpcpy(stpcpy(mempcpy(child->program, directory, length), length > 0 ? "/" : ""), name);
    struct stat status;
    if (stat(child->program, &status) < 0) {
        /* A directory of PATH that the user may not search does not hold the program. */
        if (length > 0)
            errno = ENOENT;
        return false;
    }
    errno = EACCES;
    return S_ISREG(status.st_mode) && access(child->program, X_OK) == 0;
}

static bool find_program(Child *child)
{
    const char *name = child->how->argv[0];
    const char *path = environment_get(child->how->environment, "PATH");
    if (!path || strchr(name, '/'))
        return try_program(child, "", 0, name);
    bool denied = false;
    do {
        size_t length = strcspn(path, ":");
        if (try_program(child, path, length, name))
            return true;
        denied |= errno == EACCES;
        path += length;
    } while (*path++);
    errno = denied ? EACCES : ENOENT;
    return false;
}

/* Other threads run on, so this takes no lock and allocates nothing. */
static bool run_steps(Child *child)
{
    const Launch *how = child->how;
    child->step = STEP_SESSION;
    if (!how->check_only && !enter_session(how))
        return false;
    child->step = STEP_USER;
    if (!become(how->user))
        return false;
    child->step = STEP_DIRECTORY;
    if (chdir(how->cwd) < 0)
        return false;
    child->step = STEP_SEARCH;
    if (!find_program(child))
        return false;
    if (how->check_only)
        return true;
    child->step = STEP_EXECUTE;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execve(child->program, how->argv, how->environment);
    return false;
}

static void run_child(Child *child)
{
    if (!run_steps(child))
        child->failure = errno;
    _exit(127);
}

static bool explain(const Child *child, Error *error)
{
    const Launch *how = child->how;
    errno = child->failure;
    if (child->step == STEP_USER)
        return fail_errno(error, "cannot become the user %s", how->user->name);
    if (child->step == STEP_DIRECTORY)
        return fail_errno(error, "cannot enter the working directory %s", how->cwd);
    if (child->step == STEP_SEARCH && errno == ENOENT && !strchr(how->argv[0], '/'))
        return fail(error, ENOENT, "cannot run %s: there is no such program in PATH", how->argv[0]);
    if (child->step == STEP_EXECUTE && errno == ENOENT)
        return fail(error, ENOENT, "cannot run %s: its interpreter or loader is missing", child->program);
    return fail_errno(error, "cannot run %s", how->argv[0]);
}

bool launch(const Launch *how, pid_t *pid, Error *error)
{
    if (!how->argv[0] || !how->argv[0][0])
        return fail(error, EINVAL, "the command names no program");
    _Alignas(16) char stack[CHILD_STACK_BYTES];
    struct clone_args args = {
        .flags = CLONE_VM | CLONE_VFORK | CLONE_PARENT_SETTID | (how->check_only ? 0 : CLONE_INTO_CGROUP),
        .parent_tid = (uintptr_t)pid,
        .exit_signal = SIGCHLD,
        .stack = (uintptr_t)stack,
        .stack_size = sizeof stack,
        .cgroup = how->check_only ? 0 : (uint64_t)how->cgroup_fd,
    };
    Child child;
    child.how = how;
    child.failure = 0;
    long result = clone_and_call(&args, run_child, &child);
    if (result == -EAGAIN)
        return fail(error, EAGAIN, "cannot run %s: the sandbox has too many processes; end some",
                    how->argv[0]);
    if (result < 0) {
        errno = (int)-result;
        return fail_errno(error, "cannot run %s", how->argv[0]);
    }
    if (child.failure == 0)
        return true;
    explain(&child, error);
    if (child.step >= STEP_DIRECTORY)
        error->fault = child.step == STEP_DIRECTORY ? GUEST_FAULT_CWD : GUEST_FAULT_PROGRAM;
    return false;
}
