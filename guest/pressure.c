#include "pressure.h"

#include <fcntl.h>
#include <poll.h>

/* Some task has waited for memory for 200 ms of the last second. */
#define TRIGGER "some 200000 1000000"

typedef struct {
    int cgroup_fd, trigger_fd;
    uint64_t limit_bytes;
} Watch;

static bool is_exhausted(const Watch *watch)
{
    char current[32], stat[2048];
    if (!read_setting(watch->cgroup_fd, "memory.current", current, sizeof current) ||
        !read_setting(watch->cgroup_fd, "memory.stat", stat, sizeof stat))
        return false;
    uint64_t cached = keyed_number(stat, "active_file ") + keyed_number(stat, "inactive_file ");
    uint64_t least_room = CLAMP_TO(watch->limit_bytes / 64, 2 * MIB, 32 * MIB);
    return strtoull(current, NULL, 10) + least_room > watch->limit_bytes + cached;
}

static void *relieve(void *argument)
{
    const Watch *watch = argument;
    struct pollfd trigger = { watch->trigger_fd, POLLPRI };
    while (poll(&trigger, 1, -1) < 0 || !(trigger.revents & POLLERR))
        if (is_exhausted(watch))
            write_setting(AT_FDCWD, "/proc/sysrq-trigger", "f");
    return NULL;
}

bool pressure_watch(int cgroup_fd, uint64_t limit_bytes, Error *error)
{
    static Watch watch;
    watch = (Watch){ cgroup_fd, openat(cgroup_fd, "memory.pressure", O_RDWR | O_CLOEXEC), limit_bytes };
    if (watch.trigger_fd < 0 || !write_all(watch.trigger_fd, TRIGGER, sizeof TRIGGER) ||
        !start_thread(relieve, &watch))
        return fail_errno(error, "cannot watch memory pressure");
    return true;
}
