/* berth-guest is PID 1 of a sandbox. It brings the machine up, then serves the host on the control NIC with a
 * thread per connection, while the first thread looks after processes and their output.
 *
 * The kernel also runs this program, as modprobe, when it wants a module. */
#include "budget.h"
#include "cgroup.h"
#include "identity.h"
#include "machine.h"
#include "modules.h"
#include "mounts.h"
#include "network.h"
#include "process.h"
#include "server.h"
#include "wire/guest.h"

#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#define AGENT_NICE (-10)

/* The agent needs no protection from the OOM killer, which spares PID 1, nor from reclaim, since its code is
 * in the initramfs. Commands inherit the limits. */
static bool prepare_self(Error *error)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, 256 * KIB);
    mallopt(M_TRIM_THRESHOLD, MIB);
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){ BUDGET_OPEN_FILES, 1024 * 1024UL }) < 0 ||
        setrlimit(RLIMIT_NPROC, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY }) < 0 ||
        setpriority(PRIO_PROCESS, 0, AGENT_NICE) < 0)
        return fail_errno(error, "cannot set the agent's limits");
    /* A batch thread does not preempt as it wakes. So a command fills its pipe before the agent reads,
     * instead of switching to it at every write. */
    if (sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){ 0 }) < 0)
        return fail_errno(error, "cannot set the agent's scheduling policy");
    return true;
}

static bool boot(Error *error)
{
    umask(0);
    if (!prepare_self(error) || !mounts_open_console(error) || !modules_load_early(error) ||
        !mounts_enter_root(error) || !modules_serve(error) || !identity_init(error) || !machine_init(error))
        return false;
    umask(022);
    /* So that a restore which has connections to reset need not wait for this. */
    modules_load("tcp_diag");

    int listener = network_init(error);
    if (listener < 0)
        return false;
    char meminfo[512];
    if (!read_setting(AT_FDCWD, "/proc/meminfo", meminfo, sizeof meminfo))
        return fail_errno(error, "cannot read /proc/meminfo");
    Budget budget = budget_for(keyed_number(meminfo, "MemAvailable:") * KIB);
    return cgroups_init(&budget, error) && processes_init(&budget, error) &&
           server_start(listener, &budget, error);
}

int main(int argc, char **argv)
{
    if (getpid() != 1) {
        if (argc == 4 && strcmp(argv[2], "--") == 0)
            return modules_load(argv[3]) ? EXIT_SUCCESS : EXIT_FAILURE;
        fputs("berth-guest runs only as the init of a Berth sandbox\n", stderr);
        return EXIT_FAILURE;
    }

    Error error;
    if (boot(&error)) {
        dprintf(STDOUT_FILENO, GUEST_READY_MARK "\n");
        processes_run();
    } else {
        dprintf(STDOUT_FILENO, GUEST_FAILED_MARK "%s\n", error.message);
    }
    sync();
    tcdrain(STDOUT_FILENO);
    /* The VMM ends when its guest reboots. */
    return reboot(RB_AUTOBOOT);
}
