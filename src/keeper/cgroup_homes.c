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
#define CREATE_IT "create it for this user, with the controllers cpu, memory and pids"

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

/* Gives the fix, for when it finds none. */
static const char *find_v1(CgroupHomes *homes, const char *named)
{
    for (int i = 0; i < CGROUP_CONTROLLER_COUNT; i++) {
        g_autofree char *group = named ? g_strdup(named) : own_cgroup(cgroup_controller_names[i]);
        g_autofree char *dir =
            group ? g_build_filename(MOUNT, cgroup_controller_names[i], group, NULL) : NULL;
        if (dir && may_write(dir, "tasks"))
            homes->dirs[i] = g_steal_pointer(&dir);
    }
    return CREATE_IT;
}

static bool holds_only_us(const char *dir)
{
    g_auto(GStrv) pids = read_split(dir, "cgroup.procs", "\n");
    return g_strv_length(pids) == 1 && g_ascii_strtoll(pids[0], NULL, 10) == getpid();
}

/* Of the whole hierarchy. A container's root is not. */
static bool is_root(const char *dir)
{
    g_auto(GStrv) type = read_split(dir, "cgroup.type", "\n");
    return !type[0];
}

/* Only then may its controllers be turned on. Where there are processes the kernel still lets cpu and pids
 * be, but that makes it the root of threaded cgroups, and no process can then enter its children. */
static bool is_vacant(const char *dir)
{
    g_auto(GStrv) pids = read_split(dir, "cgroup.procs", "\n");
    return !pids[0] || is_root(dir);
}

static bool is_limited(const char *dir)
{
    static const char *const files[] = { "memory.max", "memory.high", "cpu.max" };
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++) {
        g_auto(GStrv) words = read_split(dir, files[i], " ");
        if (words[0] && !g_str_equal(words[0], "max"))
            return true;
    }
    return false;
}

/* To start a process in another cgroup takes the right to write to the lowest one that contains both. */
static bool may_cross(const char *from, const char *to)
{
    g_autofree char *common = g_strconcat(to, "/", NULL);
    g_autofree char *start = g_strconcat(from, "/", NULL);
    while (!g_str_has_prefix(start, common)) {
        *strrchr(common, '/') = '\0';
        strrchr(common, '/')[1] = '\0';
    }
    return may_write(common, "cgroup.procs");
}

/* Below our own cgroup if we have it to ourselves, as a service or a container does. In a login session we do
 * not, and sandboxes go beside it, unless that would take them out from under its limits. */
static char *choose_v2(const char *own)
{
    if (is_root(own) || (holds_only_us(own) && !g_str_has_suffix(own, "/" SERVER_LEAF)))
        return g_strdup(own);
    return g_str_equal(own, MOUNT) || is_limited(own) ? NULL : g_path_get_dirname(own);
}

static char *dir_of_v2(const char *group)
{
    g_autofree char *dir = g_build_filename(MOUNT, group, NULL);
    return g_canonicalize_filename(dir, NULL);
}

/* Gives the fix, for when it finds none. */
static const char *find_v2(CgroupHomes *homes, const char *named)
{
    g_autofree char *group = own_cgroup("");
    g_autofree char *own = dir_of_v2(group ?: "/");
    g_autofree char *dir = named ? dir_of_v2(named) : choose_v2(own);
    if (!dir || !may_write(dir, "cgroup.procs") || !may_write(dir, "cgroup.subtree_control"))
        return CREATE_IT;
    if (!may_cross(own, dir))
        return "only root can enter it from outside, so start the server in a cgroup below it";
    homes->holds_us = !is_vacant(dir);
    if (homes->holds_us && !holds_only_us(dir))
        return "move the other processes in it to a cgroup below it";
    for (int i = 0; i < CGROUP_CONTROLLER_COUNT; i++)
        if (file_lists(dir, "cgroup.controllers", cgroup_controller_names[i]))
            homes->dirs[i] = g_strdup(dir);
    return CREATE_IT;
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
    const char *fix = (homes->is_v2 ? find_v2 : find_v1)(homes, named);
    if (named && !any_home(homes))
        return fail_null(error, BERTH_ERROR_PRECONDITION,
                         "the cgroup %s of [limits] cgroup cannot be used; %s", named, fix);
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
    if (homes->holds_us && (mkdir(leaf, 0755) == 0 || errno == EEXIST))
        cgroup_write(leaf, "cgroup.procs", "0");
    bool vacant = is_vacant(any_home(homes));

    for (int i = 0; i < CGROUP_CONTROLLER_COUNT; i++) {
        const char *name = cgroup_controller_names[i];
        if (!homes->dirs[i] ||
            (vacant && cgroup_write(homes->dirs[i], "cgroup.subtree_control", "+%s", name)))
            continue;
        log_warning("keepers will enforce the %s limit: cannot turn its controller on in %s: %s", name,
                    homes->dirs[i], vacant ? g_strerror(errno) : "it still holds a process");
        g_clear_pointer(&homes->dirs[i], g_free);
    }
    cgroup_write(leaf, "cpu.weight", "%d", SERVER_WEIGHT);
}
