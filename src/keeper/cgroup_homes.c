#include "keeper/cgroup_homes.h"

#include "base/cleanup.h"
#include "base/fs.h"
#include "base/io.h"
#include "base/log.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#define MOUNT "/sys/fs/cgroup"
#define SERVER_LEAF "berth.server"
/* That of ten vCPUs, so that busy sandboxes do not starve the API. */
#define SERVER_WEIGHT 1000

const char *const cgroup_controller_names[] = { "cpu", "memory", "pids", NULL };

bool cgroup_write(const char *dir, const char *file, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *value = g_strdup_vprintf(format, args);
    va_end(args);
    g_autofree char *path = g_build_filename(dir, file, NULL);
    auto_fd int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && write(fd, value, strlen(value)) >= 0;
}

/* Empty if the file cannot be read. */
static GStrv read_split(const char *dir, const char *file, const char *separators)
{
    g_autofree char *path = g_build_filename(dir, file, NULL);
    g_autoptr(GBytes) bytes = fs_read(path, MIB, NULL);
    g_autofree char *text = g_strchomp(g_strdup(bytes ? g_bytes_get_data(bytes, NULL) : ""));
    return g_strsplit_set(text, separators, -1);
}

static bool file_lists(const char *dir, const char *file, const char *word)
{
    g_auto(GStrv) words = read_split(dir, file, " \n");
    return g_strv_contains((const char *const *)words, word);
}

static bool may_write(const char *dir, const char *file)
{
    g_autofree char *path = g_build_filename(dir, file, NULL);
    return access(dir, W_OK) == 0 && access(path, W_OK) == 0;
}

/* Our cgroup in the v1 hierarchy of this controller, or for "" in the v2 one. NULL if there is none. */
static char *own_cgroup(const char *controller)
{
    g_auto(GStrv) lines = read_split("/proc/self", "cgroup", "\n");
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, ":", 3);
        g_auto(GStrv) names = g_strv_length(fields) == 3 ? g_strsplit(fields[1], ",", -1) : NULL;
        if (names && (*controller ? g_strv_contains((const char *const *)names, controller) : !names[0]))
            return g_strdup(fields[2]);
    }
    return NULL;
}

static void find_v1(CgroupHomes *homes, const char *named)
{
    for (int i = 0; i < CGROUP_CONTROLLER_COUNT; i++) {
        g_autofree char *group = named ? g_strdup(named) : own_cgroup(cgroup_controller_names[i]);
        g_autofree char *dir =
            group ? g_build_filename(MOUNT, cgroup_controller_names[i], group, NULL) : NULL;
        if (dir && may_write(dir, "tasks"))
            homes->dirs[i] = g_steal_pointer(&dir);
    }
}

static bool holds_only_us(const char *dir)
{
    g_auto(GStrv) pids = read_split(dir, "cgroup.procs", "\n");
    return g_strv_length(pids) == 1 && g_ascii_strtoll(pids[0], NULL, 10) == getpid();
}

static bool is_limited(const char *dir)
{
    static const char *const files[] = { "memory.max", "cpu.max" };
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++) {
        g_auto(GStrv) words = read_split(dir, files[i], " ");
        if (words[0] && !g_str_equal(words[0], "max"))
            return true;
    }
    return false;
}

/* Below our own cgroup if we have it to ourselves, as a service or a container does. In a login session we do
 * not, and sandboxes go beside it, unless that would take them out from under its limits. */
static char *choose_v2(CgroupHomes *homes)
{
    g_autofree char *group = own_cgroup("");
    if (!group)
        return NULL;
    g_autofree char *own = g_build_filename(MOUNT, group, NULL);
    bool is_top = g_str_equal(group, "/");
    homes->holds_us =
        holds_only_us(own) && may_write(own, "cgroup.procs") && !g_str_has_suffix(own, "/" SERVER_LEAF);
    if (homes->holds_us || (is_top && !may_write(own, "cgroup.type")))
        return g_steal_pointer(&own);
    return is_top || is_limited(own) ? NULL : g_path_get_dirname(own);
}

static void find_v2(CgroupHomes *homes, const char *named)
{
    g_autofree char *dir = named ? g_build_filename(MOUNT, named, NULL) : choose_v2(homes);
    if (!dir || !may_write(dir, "cgroup.procs") || !may_write(dir, "cgroup.subtree_control"))
        return;
    if (named)
        homes->holds_us = holds_only_us(dir);
    for (int i = 0; i < CGROUP_CONTROLLER_COUNT; i++)
        if (file_lists(dir, "cgroup.controllers", cgroup_controller_names[i]))
            homes->dirs[i] = g_strdup(dir);
}

static const char *any_home(const CgroupHomes *homes)
{
    return homes->dirs[CGROUP_CPU] ?: homes->dirs[CGROUP_MEMORY] ?: homes->dirs[CGROUP_PIDS];
}

CgroupHomes *cgroup_homes_find(const char *setting, GError **error)
{
    g_autoptr(CgroupHomes) homes = g_new0(CgroupHomes, 1);
    const char *named = setting[0] == '/' ? setting : NULL;
    if (!named && g_ascii_strcasecmp(setting, "auto") != 0)
        return g_ascii_strcasecmp(setting, "off") == 0
                   ? g_steal_pointer(&homes)
                   : fail_null(
                         error, BERTH_ERROR_INVALID,
                         "[limits] cgroup cannot be \"%.64s\"; give auto, off, or a path such as /berth",
                         setting);
    if (named && g_str_has_prefix(named, MOUNT "/"))
        named += strlen(MOUNT);

    homes->is_v2 = access(MOUNT "/cgroup.controllers", F_OK) == 0;
    (homes->is_v2 ? find_v2 : find_v1)(homes, named);
    if (named && !any_home(homes))
        return fail_null(error, BERTH_ERROR_PRECONDITION,
                         "the cgroup %s of [limits] cgroup cannot be used; create it for this user, with the "
                         "controllers cpu, memory and pids",
                         named);
    return g_steal_pointer(&homes);
}

void cgroup_homes_free(CgroupHomes *homes)
{
    for (int i = 0; i < CGROUP_CONTROLLER_COUNT; i++)
        g_free(homes->dirs[i]);
    g_free(homes);
}

void cgroup_homes_occupy(CgroupHomes *homes)
{
    if (!homes->is_v2 || !any_home(homes))
        return;
    g_autofree char *leaf = g_build_filename(any_home(homes), SERVER_LEAF, NULL);
    /* Should this fail, so does what follows. */
    if (homes->holds_us && (mkdir(leaf, 0755) == 0 || errno == EEXIST))
        cgroup_write(leaf, "cgroup.procs", "0");

    for (int i = 0; i < CGROUP_CONTROLLER_COUNT; i++) {
        const char *name = cgroup_controller_names[i];
        if (!homes->dirs[i] || cgroup_write(homes->dirs[i], "cgroup.subtree_control", "+%s", name))
            continue;
        log_warning("keepers will enforce the %s limit: cannot turn its controller on in %s: %s", name,
                    homes->dirs[i], g_strerror(errno));
        g_clear_pointer(&homes->dirs[i], g_free);
    }
    cgroup_write(leaf, "cpu.weight", "%d", SERVER_WEIGHT);
}
