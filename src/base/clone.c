#include "base/clone.h"

#include <errno.h>
#include <linux/sched.h>
#include <signal.h>
#include <stdint.h>
#include <sys/syscall.h>

pid_t clone_into_cgroup(int (*func)(void *), void *stack, size_t stack_bytes, int flags, void *data,
                        int *pidfd, int cgroup_fd)
{
    struct clone_args args = {
        .flags = (unsigned)flags | CLONE_INTO_CGROUP,
        .pidfd = (uintptr_t)pidfd,
        .exit_signal = SIGCHLD,
        .stack = (uintptr_t)stack,
        .stack_size = stack_bytes,
        .cgroup = (unsigned)cgroup_fd,
    };
    /* The child wakes on its new stack, where no C code of this function could go on. */
    long result = SYS_clone3;
    __asm__ volatile("syscall\n"
                     "test %%rax, %%rax\n"
                     "jnz 1f\n"
                     "xor %%ebp, %%ebp\n"
                     "mov %%rdx, %%rdi\n"
                     "call *%%rbx\n"
                     "mov %%eax, %%edi\n"
                     "mov %[exit], %%eax\n"
                     "syscall\n"
                     "1:"
                     : "+a"(result)
                     : "D"(&args), "S"(sizeof args), "b"(func), "d"(data), [exit] "i"(SYS_exit)
                     : "rcx", "r11", "memory", "cc");
    if (result >= 0)
        return (pid_t)result;
    errno = (int)-result;
    return -1;
}
