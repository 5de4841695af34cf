#include "keeper/ids.h"

#include "base/cleanup.h"
#include "base/fs.h"
#include "base/io.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/syscall.h>

static bool can_set_ids(void)
{
    const uint32_t needed = CAP_TO_MASK(CAP_SETUID) | CAP_TO_MASK(CAP_SETGID);
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };
    syscall(SYS_capget, &(struct __user_cap_header_struct){ _LINUX_CAPABILITY_VERSION_3 }, sets);
    return (sets[0].effective & needed) == needed;
}

/* Each line of a map is a first id, its value outside, and a count. Lines never overlap. */
static bool is_mapped(const KeeperIds *ids, const char *map_path)
{
    g_autoptr(GBytes) map = fs_read(map_path, 64 * KIB, NULL);
    uint64_t found = 0;
    for (char *at = map ? (char *)g_bytes_get_data(map, NULL) : ""; found < ids->id_count;) {
        uint64_t first = g_ascii_strtoull(at, &at, 10);
        g_ascii_strtoull(at, &at, 10);
        uint64_t count = g_ascii_strtoull(at, &at, 10);
        if (count == 0)
            return false;
        uint64_t start = MAX(first, ids->first_id),
                 end = MIN(first + count, (uint64_t)ids->first_id + ids->id_count);
        found += end > start ? end - start : 0;
    }
    return true;
}

KeeperIdsState keeper_ids_state(const KeeperIds *ids)
{
    if (geteuid() != 0)
        return KEEPER_IDS_NOT_ROOT;
    if (ids->id_count == 0)
        return KEEPER_IDS_TURNED_OFF;
    if (!is_mapped(ids, "/proc/self/uid_map") || !is_mapped(ids, "/proc/self/gid_map"))
        return KEEPER_IDS_NOT_MAPPED;
    return can_set_ids() ? KEEPER_IDS_USABLE : KEEPER_IDS_NO_CAPABILITY;
}

static int open_lock_file(const char *path, GError **error)
{
    g_autofree char *directory = g_path_get_dirname(path);
    int fd = g_mkdir_with_parents(directory, 0755) < 0
                 ? -1
                 : open(path, O_RDONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0400);
    if (fd < 0)
        fail(error, BERTH_ERROR_PRECONDITION,
             "cannot open %s: %s; set [jail] lock_file to a path that every server on this host can create",
             path, g_strerror(errno));
    return fd;
}

static bool lock_byte(int fd, int command, short *type, uid_t id)
{
    struct flock lock = { .l_type = *type, .l_whence = SEEK_SET, .l_start = id, .l_len = 1 };
    bool done = fcntl(fd, command, &lock) == 0;
    *type = lock.l_type;
    return done;
}

/* An exclusive lock would need a descriptor that the keeper could write to. So take a shared one, and then
 * look for anybody else's: of two who try at once, at most one finds none. */
static bool try_id(int fd, uid_t id, bool *taken)
{
    short ours = F_RDLCK, theirs = F_WRLCK;
    if (!lock_byte(fd, F_OFD_SETLK, &ours, id) || !lock_byte(fd, F_OFD_GETLK, &theirs, id))
        return false;
    *taken = theirs == F_UNLCK;
    return *taken || lock_byte(fd, F_OFD_SETLK, &(short){ F_UNLCK }, id);
}

int keeper_ids_take(const KeeperIds *ids, uid_t *id, GError **error)
{
    auto_fd int fd = open_lock_file(ids->lock_file, error);
    if (fd < 0)
        return -1;
    uint32_t start = g_random_int() % ids->id_count;
    for (uint32_t i = 0; i < ids->id_count; i++) {
        bool taken;
        *id = ids->first_id + (start + i) % ids->id_count;
        if (!try_id(fd, *id, &taken)) {
            fail_errno(error, "cannot lock %s", ids->lock_file);
            return -1;
        }
        if (taken)
            return g_steal_fd(&fd);
    }
    fail(error, BERTH_ERROR_CAPACITY, "all %u user ids for sandboxes are in use; raise [jail] id_count",
         ids->id_count);
    return -1;
}

static bool write_map(pid_t child, const char *name, uid_t id, GError **error)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", child, name);
    g_autofree char *line = g_strdup_printf("0 %u 1", id);
    auto_fd int fd = open(path, O_WRONLY | O_CLOEXEC);
    return (fd >= 0 && write(fd, line, strlen(line)) > 0) ||
           fail_errno(error, "cannot give a keeper the id %u: %s", id, path);
}

bool keeper_ids_map(pid_t child, uid_t id, GError **error)
{
    return write_map(child, "uid_map", id, error) && write_map(child, "gid_map", id, error);
}
