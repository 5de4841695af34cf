#include "vmm/jail.h"

#include "base/cleanup.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/securebits.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* The new root is put together here: a directory that every host has, and that nothing is taken from. */
#define STAGE "/sys"
#define PROC_FLAGS (MS_NOSUID | MS_NODEV | MS_NOEXEC)

static bool make_mount_point(const char *path, bool directory, GError **error)
{
    g_autofree char *parent = directory ? g_strdup(path) : g_path_get_dirname(path);
    if (g_mkdir_with_parents(parent, 0755) < 0 || (!directory && mknod(path, S_IFREG | 0644, 0) < 0))
        return fail_errno(error, "cannot create %s", path);
    return true;
}

/* Shows a path of the host at the same place in the new root. One that the host lacks is left out. */
static bool expose(const char *path, GError **error)
{
    g_autofree char *target = g_strconcat(STAGE, path, NULL);
    struct stat info;
    if (stat(path, &info) < 0 || access(target, F_OK) == 0)
        return true;
    if (!make_mount_point(target, S_ISDIR(info.st_mode), error))
        return false;
    return mount(path, target, NULL, MS_BIND | MS_REC, NULL) == 0 ||
           fail_errno(error, "cannot bind %s", path);
}

static bool expose_under(const char *prefix, const char *const *paths, GError **error)
{
    for (; *paths; paths++) {
        g_autofree char *path = g_build_filename(prefix, *paths, NULL);
        if (!expose(path, error))
            return false;
    }
    return true;
}

static bool populate(const char *program, const char *const *data_dirs, bool with_kvm, GError **error)
{
    static const char *const system_paths[] = {
        "usr/lib", "usr/lib64", "lib", "lib64", "etc/ld.so.cache", "dev/null", "dev/urandom", NULL,
    };
    static const char *const library_dirs[] = { "lib", NULL };
    g_autofree char *bin_dir = g_path_get_dirname(program);
    g_autofree char *prefix = g_path_get_dirname(bin_dir);
    return expose_under("/", system_paths, error) && expose_under(prefix, library_dirs, error) &&
           expose_under(prefix, data_dirs, error) && expose(program, error) &&
           (!with_kvm || expose("/dev/kvm", error)) && make_mount_point(STAGE "/proc", true, error);
}

/* After the pivot the old root is detached, so no path leads back to the host's files. This /proc shows
 * processes alone, and none of the kernel's settings. */
bool jail_enter_root(const char *program, const char *const *data_dirs, bool with_kvm, GError **error)
{
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("jail", STAGE, "tmpfs", MS_NOSUID | MS_NODEV, "size=64k,mode=755") < 0)
        return fail_errno(error, "cannot mount the jail's root");
    if (!populate(program, data_dirs, with_kvm, error))
        return false;

    struct mount_attr read_only = { .attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID };
    if (mount_setattr(AT_FDCWD, STAGE, AT_RECURSIVE, &read_only, sizeof read_only) < 0)
        return fail_errno(error, "cannot make the jail read-only");
    if (mount("proc", STAGE "/proc", "proc", PROC_FLAGS, "subset=pid") < 0)
        return fail_errno(error, "cannot mount the jail's /proc");
    if (chdir(STAGE) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 ||
        chdir("/") < 0)
        return fail_errno(error, "cannot enter the jail");
    return true;
}

/* To give back a page that the guest has freed, QEMU punches a hole in the memory file and then drops its own
 * copy. The file is sealed, and the failure of the first would keep it from the second, so the hole is made
 * to seem to succeed. */
static bool ignore_fallocate(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fallocate, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ G_N_ELEMENTS(rules), rules }) ==
           0;
}

/* The child is user 0 of its namespace. With NOROOT locked that earns it no capability at exec. */
static const char *drop_privileges(void *data)
{
    if (mount("proc", "/proc", "proc", PROC_FLAGS | MS_RDONLY, "subset=pid") < 0)
        return "mount /proc";
    if (prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NOROOT_LOCKED) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return "drop privileges";
    for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++)
        if (prctl(PR_CAPBSET_DROP, capability) < 0)
            return "drop capabilities";
    return ignore_fallocate() ? NULL : "filter system calls";
}

bool jail_spawn(Child *child, const char *const *argv, const int *fds, size_t fd_count, GError **error)
{
    SpawnSpec spec = {
        .program = argv[0],
        .argv = argv,
        .envp = (const char *[]){ NULL },
        .fds = fds,
        .fd_count = fd_count,
        .namespaces = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWNET,
        .hook = drop_privileges,
    };
    return child_spawn(child, &spec, error);
}
