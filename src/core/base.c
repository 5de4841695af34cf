/* Each base is a directory under bases/, named by a hash of all that it depends on:
 *
 *   memory   the pages that the guest wrote, at their offsets; the rest is holes
 *   state    the VMM's device state
 *   disk     the blocks that the guest wrote while it booted, as the keeper's DISK frames */
#include "core/base.h"

#include "base/cleanup.h"
#include "base/fs.h"
#include "base/io.h"
#include "core/internal.h"
#include "core/prime.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#define BASE_FORMAT_VERSION 1
#define BASES_KEPT 32
#define PARTIAL_LEAD "partial-"
#define KERNEL_MAX_BYTES (256 * MIB)
#define BOOT_TIMEOUT_MS (5 * MS_PER_MINUTE)
/* A KVM that works boots in a second or two, and one that does not may hang. */
#define TRIAL_BOOT_TIMEOUT_MS (30 * MS_PER_SECOND)

Base *base_ref(Base *base)
{
    return g_atomic_rc_box_acquire(base);
}

static void base_clear(void *data)
{
    Base *base = data;
    template_unref(base->template);
    vmm_host_free(base->host);
    fd_close(&base->memory_fd);
    fd_close(&base->state_fd);
    fd_close(&base->disk_changes_fd);
}

void base_unref(Base *base)
{
    g_atomic_rc_box_release_full(base, base_clear);
}

static Machine *launch(Core *core, const Ctx *ctx, const Base *base, int kernel_fd, int initramfs_fd,
                       GError **error)
{
    bool restore = kernel_fd < 0;
    KeeperLaunch request = {
        .shape = { base->host->name, base->host->program, base->host->accelerated, base->resources.vcpus,
                   base->resources.memory_mib },
        .restore = restore,
        .disk_bytes = base->resources.disk_mib * MIB,
        .generation = restore,
    };
    const int fds[KEEPER_FD_COUNT] = {
        [KEEPER_FD_ROOT_DISK] = base->template->root_disk_fd,
        [KEEPER_FD_SYSTEM_DISK] = base->template->system_disk_fd,
        [KEEPER_FD_KERNEL] = kernel_fd,
        [KEEPER_FD_INITRAMFS] = initramfs_fd,
        [KEEPER_FD_MEMORY] = base->memory_fd,
        [KEEPER_FD_STATE] = base->state_fd,
        [KEEPER_FD_DISK_CHANGES] = base->disk_changes_fd,
    };
    Ctx bounded =
        ctx_with_timeout(ctx, base->host->unproven && !restore ? TRIAL_BOOT_TIMEOUT_MS : BOOT_TIMEOUT_MS);
    Machine *machine = machine_launch(core->machines, &request, fds, &bounded, error);
    if (!machine)
        fail_prefix(error, "cannot %s the guest", restore ? "restore" : "boot");
    return machine;
}

Machine *base_start_machine(Core *core, const Ctx *ctx, const Base *base, GError **error)
{
    return launch(core, ctx, base, -1, -1, error);
}

static Machine *boot(Core *core, const Ctx *ctx, const Base *base, GError **error)
{
    g_autoptr(GBytes) kernel = fs_read_fd(base->template->kernel_fd, KERNEL_MAX_BYTES, error);
    auto_fd int kernel_fd = kernel ? fs_sealed_copy("kernel", kernel, error) : -1;
    auto_fd int initramfs_fd =
        kernel_fd >= 0 ? fs_sealed_copy("initramfs", base->template->initramfs, error) : -1;
    return initramfs_fd >= 0 ? launch(core, ctx, base, kernel_fd, initramfs_fd, error) : NULL;
}

/* What these commands read stays in the guest's page cache, which every sandbox then shares. */
static bool warm_and_freeze(Machine *machine, const Ctx *ctx, const Template *template, GError **error)
{
    if (!prime_identity(machine, ctx, template, NULL, (StringList){ 0 }, error))
        return false;
    for (const char *const *const *argv = template->warm_commands; *argv; argv++)
        if (!prime_run(machine, ctx, *argv, error))
            return false;
    return prime_run(machine, ctx, (const char *[]){ "true", NULL }, error) &&
           prime_sync(machine, ctx, error) && machine_set_running(machine, ctx, false, error);
}

typedef struct {
    int memory_fd, state_fd, disk_fd;
} Files;

static void files_clear(Files *files)
{
    fd_close(&files->memory_fd);
    fd_close(&files->state_fd);
    fd_close(&files->disk_fd);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Files, files_clear)

static bool files_open(Files *files, const char *directory, int flags, GError **error)
{
    *files = (Files){ -1, -1, -1 };
    auto_fd int dir_fd = fs_open_read(directory, error);
    if (dir_fd < 0)
        return false;
    if ((files->memory_fd = openat(dir_fd, "memory", flags | O_CLOEXEC, 0600)) < 0 ||
        (files->state_fd = openat(dir_fd, "state", flags | O_CLOEXEC, 0600)) < 0 ||
        (files->disk_fd = openat(dir_fd, "disk", flags | O_CLOEXEC, 0600)) < 0)
        return fail_errno(error, "cannot open the files of %s", directory);
    return true;
}

static bool write_frame(const Files *files, const Base *base, const Frame *frame, GError **error)
{
    const Ctx *ctx = ctx_background();
    if (frame->type == KEEPER_STATE)
        return io_write_all(ctx, files->state_fd, frame->body.data, frame->body.size, error);
    if (frame->type == KEEPER_DISK || frame->type == KEEPER_DISK_ZEROS) {
        uint8_t header[FRAME_HEADER_BYTES];
        frame_header_encode(header, frame->type, frame->body.size);
        return io_write_all(ctx, files->disk_fd, header, sizeof header, error) &&
               io_write_all(ctx, files->disk_fd, frame->body.data, frame->body.size, error);
    }
    KeeperExtent extent;
    if (!frame_expect(frame, KEEPER_MEMORY, keeper_extent_codec, &extent, error))
        return false;
    if (extent.offset + extent.data.size > base->resources.memory_mib * MIB)
        return fail(error, BERTH_ERROR_PROTOCOL, "the keeper sent a page beyond the guest's memory");
    return io_pwrite_all(files->memory_fd, extent.data.data, extent.data.size, extent.offset, error);
}

static bool capture(Machine *machine, const Ctx *ctx, const Base *base, const char *directory, GError **error)
{
    g_auto(Files) files = { -1, -1, -1 };
    if (!files_open(&files, directory, O_WRONLY | O_CREAT, error))
        return false;
    Ctx bounded = ctx_with_timeout(ctx, BOOT_TIMEOUT_MS);
    g_autoptr(Channel) channel = machine_request(machine, &bounded, KEEPER_CAPTURE, error);
    for (Frame frame; channel && keeper_receive(channel, &bounded, &frame, error);) {
        if (frame.type == KEEPER_OK)
            return (fsync(files.memory_fd) == 0 && fsync(files.state_fd) == 0 && fsync(files.disk_fd) == 0) ||
                   fail_errno(error, "cannot flush %s", directory);
        if (!write_frame(&files, base, &frame, error))
            break;
    }
    return fail_prefix(error, "cannot save the booted guest");
}

static bool build(Core *core, const Ctx *ctx, const Base *base, const char *path, GError **error)
{
    g_autoptr(MachineOnTrial) machine = boot(core, ctx, base, error);
    if (!machine || !warm_and_freeze(machine, ctx, base->template, error))
        return false;

    g_autofree char *parent = g_path_get_dirname(path);
    g_autofree char *partial =
        g_strdup_printf("%s/" PARTIAL_LEAD "%s", parent, id_format("", machine_id(machine)).text);
    bool built = fs_make_dirs(partial, error) && capture(machine, ctx, base, partial, error) &&
                 fs_publish(partial, path, error);
    fs_remove_tree(partial, NULL);
    return built;
}

static bool copy_sparse(int from_fd, int to_fd, GError **error)
{
    for (off_t at = 0; (at = lseek(from_fd, at, SEEK_DATA)) >= 0;) {
        off_t end = lseek(from_fd, at, SEEK_HOLE);
        if (end < 0 || lseek(to_fd, at, SEEK_SET) < 0)
            break;
        while (at < end)
            if (sendfile(to_fd, from_fd, &at, (size_t)(end - at)) <= 0)
                return fail_errno(error, "cannot read a base's memory");
    }
    return errno == ENXIO || fail_errno(error, "cannot read a base's memory");
}

static bool load(Base *base, const char *path, GError **error)
{
    g_auto(Files) files = { -1, -1, -1 };
    if (!files_open(&files, path, O_RDONLY, error))
        return false;
    base->state_fd = g_steal_fd(&files.state_fd);
    base->disk_changes_fd = g_steal_fd(&files.disk_fd);
    /* A VMM opens its memory file for writing. The seal is what keeps one sandbox out of all the others. */
    base->memory_fd = fs_memory_file("memory", base->resources.memory_mib * MIB, error);
    if (base->memory_fd < 0 || !copy_sparse(files.memory_fd, base->memory_fd, error) ||
        !fs_seal(base->memory_fd, error))
        return false;
    utimensat(AT_FDCWD, path, NULL, 0);
    return true;
}

static char *bases_dir(const Core *core)
{
    return g_build_filename(core->config->server.data_dir, "bases", NULL);
}

static char *path_of(const Core *core, const Base *base)
{
    g_autofree char *vmm = vmm_host_fingerprint(base->host);
    g_autofree char *facts =
        g_strdup_printf("%d " BERTH_VERSION " %s %s %s %u %u %u", BASE_FORMAT_VERSION, base->template->digest,
                        digest_format(&base->template->system_digest).text, vmm, base->resources.vcpus,
                        base->resources.memory_mib, base->resources.disk_mib);
    Digest key = crypto_sha256(facts, strlen(facts));
    g_autofree char *directory = bases_dir(core);
    return g_build_filename(directory, digest_format(&key).text, NULL);
}

static time_t modified_at(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 ? info.st_mtime : 0;
}

static int newest_first(const void *a, const void *b)
{
    time_t first = modified_at(*(char *const *)a), second = modified_at(*(char *const *)b);
    return (first < second) - (first > second);
}

/* A base that is loaded no longer needs its directory, so any can go. */
static void prune(Core *core, bool partial_too)
{
    g_autofree char *directory = bases_dir(core);
    g_autoptr(GDir) listing = g_dir_open(directory, 0, NULL);
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        g_autofree char *path = g_build_filename(directory, name, NULL);
        if (!g_str_has_prefix(name, PARTIAL_LEAD))
            g_ptr_array_add(paths, g_steal_pointer(&path));
        else if (partial_too)
            fs_remove_tree(path, NULL);
    }
    g_ptr_array_sort(paths, newest_first);
    for (guint i = BASES_KEPT; i < paths->len; i++) {
        g_autofree char *doomed = g_strdup_printf("%s/" PARTIAL_LEAD "old-%u", directory, i);
        if (rename(paths->pdata[i], doomed) == 0)
            fs_remove_tree(doomed, NULL);
    }
}

void bases_tidy(Core *core)
{
    prune(core, true);
}

Base *base_open(Core *core, const Ctx *ctx, Template *template, const VmmHost *host, Resources resources,
                const Progress *progress, GError **error)
{
    g_autoptr(Base) base = g_atomic_rc_box_new0(Base);
    *base = (Base){ template_ref(template), vmm_host_copy(host), resources, -1, -1, -1 };
    g_autofree char *path = path_of(core, base);
    if (access(path, F_OK) != 0) {
        g_autofree char *message =
            g_strdup_printf("booting the template %s with %u vCPU and %u MiB, to freeze it", template->name,
                            resources.vcpus, resources.memory_mib);
        progress_report(progress, message);
        if (!build(core, ctx, base, path, error))
            return NULL;
        prune(core, false);
    }
    return load(base, path, error) ? g_steal_pointer(&base) : NULL;
}
