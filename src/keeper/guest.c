#include "keeper/guest.h"

#include "base/cleanup.h"
#include "base/fs.h"
#include "base/io.h"
#include "base/spawn.h"
#include "base/thread.h"
#include "keeper/capture.h"
#include "keeper/nbd.h"
#include "wire/guest.h"

#include <malloc.h>
#include <stdatomic.h>
#include <sys/timerfd.h>

#define VMM_REPLY_TIMEOUT_MS (60 * MS_PER_SECOND)
#define VMM_EXIT_GRACE_MS 500

typedef struct {
    Guest *guest;
    BlockMap *map;
    bool read_only;
    int socket_fd;
} DiskService;

static void serve_disk(void *data)
{
    g_autofree DiskService *service = data;
    g_autoptr(GError) error = NULL;
    if (!nbd_serve(ctx_background(), service->socket_fd, service->map, service->read_only, &error) &&
        !error_is(error, BERTH_ERROR_CLOSED)) {
        fail_prefix(&error, "the disk failed");
        latch_fire(service->guest->broken, error);
    }
}

/* Gives the VMM's end of the socket on which the disk is served, or -1. */
static int start_disk(Guest *guest, BlockMap *map, bool read_only, GError **error)
{
    g_autofree DiskService *service = g_new(DiskService, 1);
    *service = (DiskService){ guest, map, read_only, -1 };
    auto_fd int theirs = -1;
    if (!io_socket_pair(&service->socket_fd, &theirs, error) ||
        !thread_start(NULL, "disk", serve_disk, service, error))
        return -1;
    service = NULL;
    return g_steal_fd(&theirs);
}

static BlockMap *open_disk(int image_fd, uint64_t size_bytes, int scratch_fd, GError **error)
{
    BlockSource *source = block_source_from_file(image_fd, size_bytes, error);
    return source ? block_map_new(source, scratch_fd) : NULL;
}

static bool start_disks(Guest *guest, const KeeperLaunch *launch, VmmSpec *spec, GError **error)
{
    guest->root_disk = open_disk(KEEPER_FD_ROOT_DISK, launch->disk_bytes, KEEPER_FD_SCRATCH, error);
    BlockMap *system_disk = guest->root_disk ? open_disk(KEEPER_FD_SYSTEM_DISK, 0, -1, error) : NULL;
    return system_disk &&
           (!launch->restore || capture_replay_disk(guest->root_disk, KEEPER_FD_DISK_CHANGES, error)) &&
           (spec->root_disk_fd = start_disk(guest, guest->root_disk, false, error)) >= 0 &&
           (spec->system_disk_fd = start_disk(guest, system_disk, true, error)) >= 0;
}

static bool start_vmm(Guest *guest, const KeeperLaunch *launch, const Ctx *ctx, GError **error)
{
    VmmSpec spec = {
        .shape = launch->shape,
        .kernel_fd = launch->restore ? -1 : KEEPER_FD_KERNEL,
        .initramfs_fd = launch->restore ? -1 : KEEPER_FD_INITRAMFS,
        .memory_fd = launch->restore ? KEEPER_FD_MEMORY : -1,
    };
    guest->network = network_new(launch->generation, &spec.net_tap_fd, &spec.control_tap_fd, error);
    if (!guest->network || !start_disks(guest, launch, &spec, error) ||
        !console_init(&guest->console, &spec.console_fd, error) ||
        !console_init(&guest->vmm_log, &spec.log_fd, error) || !vmm_confine(&launch->shape, error))
        return false;

    guest->vmm = vmm_start(&spec, ctx, error);
    int handed_on[] = { spec.kernel_fd,      spec.initramfs_fd,   spec.memory_fd,
                        spec.root_disk_fd,   spec.system_disk_fd, spec.net_tap_fd,
                        spec.control_tap_fd, spec.console_fd,     spec.log_fd };
    for (size_t i = 0; i < G_N_ELEMENTS(handed_on); i++)
        fd_close(&handed_on[i]);
    return guest->vmm != NULL;
}

static bool load_state(Guest *guest, const Ctx *ctx, GError **error)
{
    auto_fd int fd = KEEPER_FD_STATE;
    g_autoptr(GBytes) state = fs_read_fd(fd, VMM_STATE_MAX_BYTES, error);
    return state && vmm_load_state(guest->vmm, ctx, state, error);
}

static bool wait_for_agent(Guest *guest, const Ctx *ctx, GError **error)
{
    for (;;) {
        g_autofree char *ready = console_find(&guest->console, GUEST_READY_MARK);
        if (ready)
            return true;
        if (guest->console.fd < 0)
            return fail(error, BERTH_ERROR_CLOSED, "the console closed");
        if (!ctx_wait_fd(ctx, guest->console.fd, POLLIN, error))
            return false;
        console_read(&guest->console);
    }
}

static void drain(Console *console)
{
    while (console_read(console))
        continue;
}

/* A VMM that stops answering has usually ended, and its last words say more than our failed call does. */
static bool explain_failure(Guest *guest, GError **error)
{
    if (!error_is(*error, BERTH_ERROR_CLOSED))
        return false;
    if (guest->vmm) {
        Ctx grace = ctx_with_timeout(ctx_background(), VMM_EXIT_GRACE_MS);
        if (!ctx_wait_fd(&grace, vmm_exit_fd(guest->vmm), POLLIN, NULL))
            return false;
        guest_end(guest);
        g_clear_error(error);
        return fail(error, BERTH_ERROR_INTERNAL, "%s", guest->ending.reason);
    }
    drain(&guest->vmm_log);
    g_autofree char *complaint = console_last_line(&guest->vmm_log);
    if (complaint) {
        g_clear_error(error);
        fail(error, BERTH_ERROR_INTERNAL, "the VMM did not start: %s", complaint);
    }
    return false;
}

bool guest_launch(Guest *guest, const KeeperLaunch *launch, const Ctx *ctx, GError **error)
{
    *guest = (Guest){
        .console.fd = -1,
        .vmm_log.fd = -1,
        .lease_timer_fd = timerfd_create(CLOCK_BOOTTIME, TFD_NONBLOCK | TFD_CLOEXEC),
        .broken = latch_new(),
        .ended = latch_new(),
        .vmm_turn = PTHREAD_MUTEX_INITIALIZER,
        .lease_deadline_us = KEEPER_LEASE_ENDLESS,
    };
    if (guest->lease_timer_fd < 0)
        return fail_errno(error, "timerfd_create");

    bool launched =
        start_vmm(guest, launch, ctx, error) && (!launch->restore || load_state(guest, ctx, error)) &&
        guest_set_running(guest, ctx, true, error) && (launch->restore || wait_for_agent(guest, ctx, error));
    malloc_trim(0);
    return launched || explain_failure(guest, error);
}

static char *guest_last_words(const Console *console)
{
    g_autofree char *failure = console_find(console, GUEST_FAILED_MARK);
    g_autofree char *panic = console_find(console, "Kernel panic - not syncing: ");
    if (failure)
        return g_strconcat("the guest's agent failed: ", failure, NULL);
    return panic ? g_strconcat("the guest's kernel panicked: ", panic, NULL)
                 : g_strdup("the guest shut itself down");
}

void guest_end(Guest *guest)
{
    const GError *breakage = latch_cause(guest->broken);
    /* Killing it first ends the call, if any, that has the turn. */
    vmm_kill(guest->vmm);
    hold_lock(&guest->vmm_turn);
    int status = vmm_reap(guest->vmm);
    drain(&guest->console);
    drain(&guest->vmm_log);

    if (breakage) {
        guest->ending.reason = breakage->message;
    } else if (status == 0) {
        guest->ending = (KeeperEnding){ .by_guest = true, .reason = guest_last_words(&guest->console) };
    } else {
        g_autofree char *how = child_status_text(status);
        g_autofree char *complaint = console_last_line(&guest->vmm_log);
        guest->ending.reason = g_strconcat("the VMM ", how, complaint ? ": " : NULL, complaint, NULL);
    }
    latch_fire(guest->ended, NULL);
}

/* With the turn held: makes the VMM run exactly when the server wants that and the lease allows it. */
static bool apply(Guest *guest, const Ctx *ctx, GError **error)
{
    if (latch_fired(guest->ended))
        return fail(error, BERTH_ERROR_NOT_RUNNING, "%s", guest->ending.reason);
    bool running = guest->wanted_running && clock_boot_us() < guest->lease_deadline_us;
    if (running == guest->running)
        return true;

    Ctx bounded = ctx_with_timeout(ctx, VMM_REPLY_TIMEOUT_MS);
    g_autoptr(GError) failure = NULL;
    if (vmm_set_running(guest->vmm, &bounded, running, &failure)) {
        guest->running = running;
        return true;
    }
    /* Nobody knows any longer whether it runs. */
    if (!error_is(failure, BERTH_ERROR_CLOSED))
        latch_fire(guest->broken, failure);
    return fail_with(error, failure);
}

bool guest_set_running(Guest *guest, const Ctx *ctx, bool running, GError **error)
{
    hold_lock(&guest->vmm_turn);
    guest->wanted_running = running;
    return apply(guest, ctx, error);
}

bool guest_claim(Guest *guest, const Ctx *ctx, int64_t epoch, int64_t lease_deadline_us, GError **error)
{
    hold_lock(&guest->vmm_turn);
    int64_t before = 0;
    if (atomic_compare_exchange_strong(&guest->epoch, &before, epoch))
        guest->wanted_running = true;
    else if (before != epoch)
        return fail(error, BERTH_ERROR_CONFLICT, "the machine has already been claimed");

    guest->lease_deadline_us = lease_deadline_us;
    struct itimerspec timer = { 0 };
    if (lease_deadline_us != KEEPER_LEASE_ENDLESS)
        timer.it_value =
            (struct timespec){ lease_deadline_us / US_PER_SECOND, lease_deadline_us % US_PER_SECOND * 1000 };
    if (timerfd_settime(guest->lease_timer_fd, TFD_TIMER_ABSTIME, &timer, NULL) < 0)
        return fail_errno(error, "cannot time the lease");
    return apply(guest, ctx, error);
}

void guest_check_lease(Guest *guest)
{
    hold_lock(&guest->vmm_turn);
    apply(guest, ctx_background(), NULL);
}
