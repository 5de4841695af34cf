#include "keeper/cgroup.h"

#include "base/fs.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#define PREFIX "berth-"
#define CPU_PERIODS_PER_SECOND 10
/* Another server's new cgroup is empty for a moment. */
#define ABANDONED_AFTER_US (60 * US_PER_SECOND)

static char *dir_of(const CgroupHomes *homes, int controller, const char *name)
{
    return homes->dirs[controller] ? g_strconcat(homes->dirs[controller], "/" PREFIX, name, NULL) : NULL;
}

static bool limit_cpu(const char *dir, bool is_v2, uint32_t vcpus, uint64_t us_per_second)
{
    uint64_t quota_us = us_per_second / CPU_PERIODS_PER_SECOND;
    int64_t period_us = US_PER_SECOND / CPU_PERIODS_PER_SECOND;
    if (is_v2)
        return cgroup_write(dir, "cpu.weight", "%u", 100 * vcpus) &&
               cgroup_write(dir, "cpu.max", "%" PRIu64 " %" PRId64, quota_us, period_us);
    /* v1 refuses a quota that is looser than one above it, which then holds. */
    return cgroup_write(dir, "cpu.shares", "%u", 1024 * vcpus) &&
           cgroup_write(dir, "cpu.cfs_period_us", "%" PRId64, period_us) &&
           (cgroup_write(dir, "cpu.cfs_quota_us", "%" PRIu64, quota_us) || errno == EINVAL);
}

/* The first counts only what is resident. A kernel that does not account for swap lacks the second. */
static bool limit_memory(const char *dir, bool is_v2, uint64_t bytes)
{
    if (!cgroup_write(dir, is_v2 ? "memory.max" : "memory.limit_in_bytes", "%" PRIu64, bytes))
        return false;
    cgroup_write(dir, is_v2 ? "memory.swap.max" : "memory.memsw.limit_in_bytes", "%" PRIu64, bytes);
    return true;
}

/* What the kernel does not take, as when it was built without quotas, is left to the keeper. */
static void hand_over(const char *dir, bool is_v2, int controller, uint32_t vcpus, KeeperLimits *limits)
{
    if (controller == CGROUP_CPU && limit_cpu(dir, is_v2, vcpus, limits->cpu_us_per_second))
        limits->cpu_us_per_second = 0;
    if (controller == CGROUP_MEMORY && limit_memory(dir, is_v2, limits->memory_bytes))
        limits->memory_bytes = 0;
    if (controller == CGROUP_PIDS && cgroup_write(dir, "pids.max", "%u", limits->threads))
        limits->threads = 0;
}

bool cgroup_create(const CgroupHomes *homes, const char *name, uint32_t vcpus, KeeperLimits *limits,
                   CgroupEntry *entry, GError **error)
{
    *entry = (CgroupEntry){ .is_v2 = homes->is_v2 };
    for (int i = 0; i < CGROUP_CONTROLLER_COUNT; i++) {
        g_autofree char *dir = dir_of(homes, i, name);
        if (!dir)
            continue;
        /* Controllers may share a directory. */
        if (mkdir(dir, 0755) == 0) {
            g_autofree char *door = g_build_filename(dir, homes->is_v2 ? "." : "tasks", NULL);
            int fd = open(door, (homes->is_v2 ? O_RDONLY : O_WRONLY) | O_CLOEXEC);
            if (fd < 0)
                return fail_errno(error, "cannot open %s", door);
            entry->fds[entry->count++] = fd;
        } else if (errno != EEXIST) {
            return fail_errno(error, "cannot create the cgroup %s", dir);
        }
        hand_over(dir, homes->is_v2, i, vcpus, limits);
    }
    return true;
}

void cgroup_remove(const CgroupHomes *homes, const char *name)
{
    for (int i = 0; i < CGROUP_CONTROLLER_COUNT; i++) {
        g_autofree char *dir = dir_of(homes, i, name);
        if (dir)
            rmdir(dir);
    }
}

static void sweep(const char *home)
{
    g_autoptr(GPtrArray) names = fs_list(home, NULL);
    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];
        g_autofree char *dir = g_build_filename(home, name, NULL);
        struct stat info;
        if (g_str_has_prefix(name, PREFIX) && g_uuid_string_is_valid(name + sizeof PREFIX - 1) &&
            stat(dir, &info) == 0 && info.st_ctime * US_PER_SECOND < clock_wall_us() - ABANDONED_AFTER_US)
            rmdir(dir);
    }
}

void cgroups_sweep(const CgroupHomes *homes)
{
    for (int i = 0; i < CGROUP_CONTROLLER_COUNT; i++)
        if (homes->dirs[i])
            sweep(homes->dirs[i]);
}
