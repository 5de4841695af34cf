/* Each case runs in a process of its own, since nothing here can be undone. */
#include "base/cleanup.h"
#include "base/confine.h"
#include "base/fs.h"
#include "base/thread.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>

/* The line that failed becomes the exit status. */
#define require(condition) ((condition) ? (void)0 : _exit(__LINE__ % 255 + 1))
#define require_errno(call, number) require((call) == -1 && errno == (number))

static int status_of(void (*body)(void))
{
    pid_t child = fork();
    if (child == 0) {
        body();
        _exit(EXIT_SUCCESS);
    }
    int status;
    g_assert_cmpint(waitpid(child, &status, 0), ==, child);
    return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

static void apply(const SyscallRule *rules)
{
    g_autofree SyscallFilter *filter =
        syscall_filter_new((const SyscallRule *[]){ rules, syscalls_basic, NULL });
    require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && syscall_filter_apply(filter, NULL));
}

static void try_rules(void)
{
    apply((const SyscallRule[]){
        SYSCALL_ALLOW_IF(socket, ARG_IS(0, AF_UNIX), ARG_MASKED(1, ~SOCK_CLOEXEC, SOCK_STREAM), ARG_IS(2, 0)),
        SYSCALL_ALLOW_IF(socket, ARG_IS(0, AF_INET)),
        SYSCALL_REFUSE_IF(close, ARG_IS(0, STDIN_FILENO)),
        SYSCALL_ANSWER(fallocate, 0),
        SYSCALL_ANSWER(seccomp, EDOM),
        SYSCALL_ALLOW(getppid),
        SYSCALL_ANSWER(getppid, EDOM),
        SYSCALLS_END,
    });
    require(close(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) == 0);
    require(close(socket(AF_INET, SOCK_DGRAM, 0)) == 0);
    require_errno(socket(AF_NETLINK, SOCK_STREAM, 0), EPERM);
    require_errno(socket(AF_UNIX, SOCK_DGRAM, 0), EPERM);
    require_errno(socket(AF_UNIX, SOCK_STREAM, 1), EPERM);
    /* The kernel ignores the high bits, so the filter must too. */
    require_errno(syscall(SYS_close, 1L << 32 | STDIN_FILENO), EPERM);
    require(fallocate(-1, 0, 0, 0) == 0);
    require_errno(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, NULL), EDOM);
    require_errno(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_LOG, NULL), EPERM);
    require(syscall(SYS_getppid) > 0);
    require_errno(chdir("/"), ENOSYS);
    require_errno(syscall(SYS_getpid | __X32_SYSCALL_BIT), ENOSYS);
}

static void test_rules(void)
{
    g_assert_cmpint(status_of(try_rules), ==, 0);
}

static void note_run(void *ran)
{
    *(bool *)ran = true;
}

static void try_cloning(void)
{
    apply((const SyscallRule[]){ SYSCALLS_END });
    bool ran = false;
    ThreadGroup *group = thread_group_new();
    require(thread_start(group, "test", note_run, &ran, NULL));
    thread_group_join(group);
    require(ran);
    require_errno(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0), EPERM);
    require_errno(syscall(SYS_clone, CLONE_THREAD | CLONE_NEWNET, 0, 0, 0, 0), EPERM);
    require_errno(syscall(SYS_fork), ENOSYS);
    require_errno(unshare(0), ENOSYS);
}

static void test_threads_but_no_processes(void)
{
    g_assert_cmpint(status_of(try_cloning), ==, 0);
}

/* getpid() there, and the allowed writev() here. */
static void call_as_i386(void)
{
    long number = 20;
    __asm__ volatile("int $0x80" : "+a"(number) : : "r8", "r9", "r10", "r11", "memory");
}

static void try_i386(void)
{
    require(confine_limit(RLIMIT_CORE, 1));
    apply((const SyscallRule[]){ SYSCALLS_END });
    call_as_i386();
}

static void test_other_architecture(void)
{
    if (status_of(call_as_i386) != 0)
        g_test_skip("this kernel has no i386 entry");
    else
        g_assert_cmpint(status_of(try_i386), ==, -SIGSYS);
}

/* In the caller's second thread, which the filter does not bind. */
static void answer_after_a_signal(void *data)
{
    int listener;
    require(read(*(int *)data, &listener, sizeof listener) > 0);
    struct seccomp_notif stop = { 0 };
    require(ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &stop) == 0);
    require(tgkill(getpid(), (pid_t)stop.pid, SIGUSR1) == 0);
    g_usleep(100 * US_PER_MS); /* for the call to be broken off, if it can be */
    require(ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &(struct seccomp_notif_resp){ stop.id, 42 }) == 0);
}

static void ignore_signal(int number)
{
}

static void try_interrupting(void)
{
    const SyscallRule rules[] = { { SYS_getppid, SECCOMP_RET_USER_NOTIF }, SYSCALLS_END };
    g_autofree SyscallFilter *filter =
        syscall_filter_new((const SyscallRule *[]){ rules, syscalls_basic, NULL });
    sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore_signal }, NULL);
    int ends[2], listener;
    require(pipe(ends) == 0 && thread_start(NULL, "test", answer_after_a_signal, ends, NULL));
    require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && syscall_filter_apply(filter, &listener));
    require(write(ends[1], &listener, sizeof listener) > 0 && syscall(SYS_getppid) == 42);
}

static void test_answer_outlasts_a_signal(void)
{
    struct utsname host;
    if (uname(&host) == 0 && strverscmp(host.release, "5.19") < 0)
        g_test_skip("before Linux 5.19 a signal does break the call off");
    else
        g_assert_cmpint(status_of(try_interrupting), ==, 0);
}

enum {
    FD_GIVEN = 3
};

static void be_confined(void)
{
    struct stat info;
    require(stat("/proc/self/exe", &info) == 0 && !environ[0] && confine_self(NULL));
    require_errno(stat("/proc", &info), ENOENT);
    require_errno(open("/", O_RDONLY), ENOENT);
    require_errno(socket(AF_INET, SOCK_STREAM, 0), ENOSYS);
    require_errno(fchmod(FD_GIVEN, 0), ENOSYS);
    require_errno(fcntl(FD_GIVEN + 1, F_GETFD), EBADF);
    require(prctl(PR_GET_DUMPABLE) == 0);
    require(pwrite(FD_GIVEN, "done", 4, 0) == 4 && ftruncate(FD_GIVEN, 2) == 0 && fsync(FD_GIVEN) == 0);
}

static void test_confined_helper(void)
{
    g_autoptr(GError) error = NULL;
    auto_fd int fd = fs_memory_file("given", 0, &error);
    g_auto(Child) child = CHILD_INIT;
    int status = -1;
    if (confine_spawn(&child, (const char *[]){ "test", "confined", NULL }, (int[]){ -1, -1, 2, fd }, 4,
                      &error))
        child_wait(&child, ctx_background(), &status, &error);
    g_assert_no_error(error);
    g_assert_cmpint(status, ==, 0);
    g_autoptr(GBytes) written = fs_read_fd(fd, 10, &error);
    g_assert_cmpmem(g_bytes_get_data(written, NULL), g_bytes_get_size(written), "do", 2);

    g_assert_false(confine_self(&error));
    g_assert_error(error, BERTH_ERROR, BERTH_ERROR_INVALID);
}

int main(int argc, char **argv)
{
    if (argc == 2 && g_str_equal(argv[1], "confined")) {
        be_confined();
        _exit(EXIT_SUCCESS);
    }
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/syscalls/rules", test_rules);
    g_test_add_func("/syscalls/threads-but-no-processes", test_threads_but_no_processes);
    g_test_add_func("/syscalls/other-architecture", test_other_architecture);
    g_test_add_func("/syscalls/answer-outlasts-a-signal", test_answer_outlasts_a_signal);
    g_test_add_func("/confine/helper", test_confined_helper);
    return g_test_run();
}
