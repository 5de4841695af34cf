/* A keeper that has a user id of its own starts under the server's, which its namespace does not map. So it
 * first takes hold of all that it will show, while it can still enter the server's directories, then changes
 * its id for good, and only then puts the root together. */
#include "vmm/jail_root.h"

#include "base/cleanup.h"
#include "base/confine.h"
#include "base/fs.h"
#include "base/io.h"

#include <elf.h>
#include <fcntl.h>
#include <grp.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#define STAGE CONFINE_STAGE
#define ROOT_BYTES (64 * KIB)
#define MULTIARCH "x86_64-linux-gnu"
#define KVM_DEVICE "/dev/kvm"

/* Something of the host's that the new root shows at the same path. */
typedef struct {
    char *path;
    int fd; /* a mount that is attached nowhere; or a file to copy, if there is a size */
    bool is_directory;
    size_t copy_bytes;
} Exhibit;

static void exhibit_clear(void *data)
{
    Exhibit *exhibit = data;
    g_free(exhibit->path);
    fd_close(&exhibit->fd);
}

/* What the host lacks is left out. */
static bool take_as(GArray *exhibits, const char *source, const char *path, GError **error)
{
    struct stat info;
    if (stat(source, &info) < 0)
        return true;
    int fd = open_tree(AT_FDCWD, source, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);
    if (fd < 0)
        return fail_errno(error, "cannot bind %s", source);
    Exhibit exhibit = { g_strdup(path), fd, S_ISDIR(info.st_mode) };
    g_array_append_val(exhibits, exhibit);
    return true;
}

static bool take_under(GArray *exhibits, const char *prefix, const char *const *paths, GError **error)
{
    for (; paths && *paths; paths++) {
        g_autofree char *path = g_build_filename(prefix, *paths, NULL);
        if (!take_as(exhibits, path, path, error))
            return false;
    }
    return true;
}

static bool is_static(int program_fd)
{
    Elf64_Ehdr file;
    if (!io_pread_exact(program_fd, &file, sizeof file, 0, NULL) ||
        memcmp(file.e_ident, ELFMAG, SELFMAG) != 0)
        return false;
    for (unsigned i = 0; i < file.e_phnum; i++) {
        Elf64_Phdr segment;
        if (!io_pread_exact(program_fd, &segment, sizeof segment, file.e_phoff + i * sizeof segment, NULL) ||
            segment.p_type == PT_INTERP)
            return false;
    }
    return true;
}

/* Whole directories, since QEMU loads modules as it goes, and an upgrade can change its libraries under a
 * running server. Where libraries have a directory to themselves, the rest of /usr/lib stays out. */
static bool take_libraries(GArray *exhibits, const char *prefix, GError **error)
{
    static const char *const always[] = { "lib64", "usr/lib64", "etc/ld.so.cache", NULL };
    static const char *const apart[] = { "lib/" MULTIARCH, "usr/lib/" MULTIARCH, NULL };
    static const char *const mixed[] = { "lib", "usr/lib", NULL };
    static const char *const own[] = { "lib", "lib64", NULL };
    return take_under(exhibits, "/", always, error) &&
           take_under(exhibits, "/", access("/usr/lib/" MULTIARCH, F_OK) == 0 ? apart : mixed, error) &&
           (g_str_equal(prefix, "/usr") || g_str_equal(prefix, "/") ||
            take_under(exhibits, prefix, own, error));
}

static bool take_program(GArray *exhibits, const char *program, const JailNeeds *needs, GError **error)
{
    auto_fd int fd = fs_open_read(program, error);
    struct stat info;
    if (fd < 0 || (fstat(fd, &info) < 0 && !fail_errno(error, "%s", program)))
        return false;
    g_autofree char *bin_dir = g_path_get_dirname(program);
    g_autofree char *prefix = g_path_get_dirname(bin_dir);
    if ((!is_static(fd) && !take_libraries(exhibits, prefix, error)) ||
        !take_under(exhibits, prefix, needs->data_dirs, error))
        return false;

    const mode_t for_all = S_IROTH | S_IXOTH;
    if (getuid() == 0 || (info.st_mode & for_all) == for_all)
        return take_as(exhibits, program, program, error);
    /* The sandbox's user could not run the file itself. */
    Exhibit copy = { g_strdup(program), g_steal_fd(&fd), .copy_bytes = (size_t)info.st_size };
    g_array_append_val(exhibits, copy);
    return true;
}

static const char *device_name(const char *path)
{
    return strrchr(path, '/') + 1;
}

int jail_make_devices(uid_t owner)
{
    static const char *const devices[] = { KVM_DEVICE };
    auto_fd int context = fsopen("tmpfs", FSOPEN_CLOEXEC);
    if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "mode", "755", 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    auto_fd int fd = fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC);
    for (size_t i = 0; i < G_N_ELEMENTS(devices) && fd >= 0; i++) {
        const char *name = device_name(devices[i]);
        struct stat info;
        if (stat(devices[i], &info) == 0 && S_ISCHR(info.st_mode) &&
            (mknodat(fd, name, S_IFCHR | 0600, info.st_rdev) < 0 || fchownat(fd, name, owner, owner, 0) < 0))
            return -1;
    }
    return g_steal_fd(&fd);
}

static bool attach(int mount_fd, const char *target)
{
    return move_mount(mount_fd, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH) == 0;
}

/* The sandbox's own copies wait on the stage, under what will be mounted there. */
static bool take_devices(GArray *exhibits, const char *const *devices, int devices_fd, GError **error)
{
    if (devices_fd >= 0 && *devices && !attach(devices_fd, STAGE))
        return fail_errno(error, "cannot attach the sandbox's devices");
    for (; *devices; devices++) {
        g_autofree char *copy = g_build_filename(STAGE, device_name(*devices), NULL);
        if (!take_as(exhibits, devices_fd >= 0 ? copy : *devices, *devices, error))
            return false;
    }
    return take_under(exhibits, "/dev", (const char *[]){ "null", "urandom", NULL }, error);
}

static bool check_devices(const char *const *devices, GError **error)
{
    for (; *devices; devices++)
        if (access(*devices, R_OK | W_OK) < 0)
            return fail(error, BERTH_ERROR_PRECONDITION,
                        "a sandbox's user cannot open %s: %s; open it to all, or give the server "
                        "CAP_SYS_ADMIN and CAP_MKNOD so that it can make each sandbox a copy",
                        *devices, g_strerror(errno));
    return true;
}

/* glibc changes the ids of every thread. */
static bool become_sandbox_user(GError **error)
{
    return getuid() == 0 || (setgroups(0, NULL) == 0 && setresgid(0, 0, 0) == 0 && setresuid(0, 0, 0) == 0) ||
           fail_errno(error, "cannot change to the sandbox's user");
}

static bool copy_program(const Exhibit *exhibit, const char *target)
{
    auto_fd int fd = open(target, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0500);
    return fd >= 0 && sendfile(fd, exhibit->fd, NULL, exhibit->copy_bytes) == (ssize_t)exhibit->copy_bytes;
}

static bool show(const Exhibit *exhibit, GError **error)
{
    g_autofree char *target = g_strconcat(STAGE, exhibit->path, NULL);
    if (access(target, F_OK) == 0)
        return true;
    g_autofree char *directory = exhibit->is_directory ? g_strdup(target) : g_path_get_dirname(target);
    bool shown = g_mkdir_with_parents(directory, 0755) == 0 &&
                 (exhibit->copy_bytes ? copy_program(exhibit, target)
                                      : (exhibit->is_directory || mknod(target, S_IFREG | 0644, 0) == 0) &&
                                            attach(exhibit->fd, target));
    return shown || fail_errno(error, "cannot put %s in the jail", exhibit->path);
}

static bool make_directory(const char *path, GError **error)
{
    return g_mkdir_with_parents(path, 0755) == 0 || fail_errno(error, "cannot create %s", path);
}

static bool build(const GArray *exhibits, GError **error)
{
    uint64_t size_bytes = ROOT_BYTES;
    for (guint i = 0; i < exhibits->len; i++)
        size_bytes += g_array_index(exhibits, Exhibit, i).copy_bytes;
    if (!confine_stage_root(size_bytes, error) || !make_directory(STAGE "/proc", error))
        return false;
    for (guint i = 0; i < exhibits->len; i++)
        if (!show(&g_array_index(exhibits, Exhibit, i), error))
            return false;

    struct mount_attr read_only = { .attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID };
    if (mount_setattr(AT_FDCWD, STAGE, AT_RECURSIVE, &read_only, sizeof read_only) < 0)
        return fail_errno(error, "cannot make the jail read-only");
    return mount("proc", STAGE "/proc", "proc", JAIL_PROC_FLAGS, JAIL_PROC_OPTIONS) == 0 ||
           fail_errno(error, "cannot mount the jail's /proc");
}

bool jail_root_enter(const JailNeeds *needs, const char *program, bool with_kvm, int devices_fd,
                     GError **error)
{
    const char *devices[] = { with_kvm ? KVM_DEVICE : NULL, NULL };

    g_autoptr(GArray) exhibits = g_array_new(FALSE, FALSE, sizeof(Exhibit));
    g_array_set_clear_func(exhibits, exhibit_clear);
    /* A copy of a mount would otherwise go on receiving what the host mounts under it, writable. */
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return fail_errno(error, "cannot detach from the host's mounts");
    return take_program(exhibits, program, needs, error) &&
           take_devices(exhibits, devices, devices_fd, error) &&
           (!needs->stand_in || take_as(exhibits, "/dev/null", needs->stand_in, error)) &&
           become_sandbox_user(error) && build(exhibits, error) && confine_enter_root(error) &&
           check_devices(devices, error);
}
