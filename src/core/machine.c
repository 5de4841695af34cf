#include "core/machine.h"

#include "base/cleanup.h"
#include "base/fs.h"
#include "base/text.h"
#include "core/internal.h"
#include "wire/guest.h"

#include <string.h>
#include <sys/epoll.h>

#define KEEPER_TIMEOUT_MS (90 * MS_PER_SECOND)
#define ADOPT_TIMEOUT_MS (10 * MS_PER_SECOND)
/* How long the watcher may take to notice an ending that a call has already run into. */
#define NOTICE_TIMEOUT_MS 250
#define SPARE_CONNECTIONS_MAX 2

struct Machines {
    Core *core;
    MachineEndFunc *on_end;
    char *run_dir;
    int run_dir_fd, epoll_fd;

    pthread_mutex_t lock;
    GHashTable *watched; /* holds a reference to each */
};

struct Machine {
    Machines *machines;
    Uuid id;
    KeeperHandle *keeper;
    Latch *ended;
    _Atomic int64_t epoch;
    _Atomic bool agent_checked;

    pthread_mutex_t lock;
    GQueue spare_connections;
};

Machine *machine_ref(Machine *machine)
{
    return g_atomic_rc_box_acquire(machine);
}

static void machine_clear(void *data)
{
    Machine *machine = data;
    machine_hang_up(machine);
    keeper_handle_free(machine->keeper);
    latch_unref(machine->ended);
    pthread_mutex_destroy(&machine->lock);
}

void machine_unref(Machine *machine)
{
    g_atomic_rc_box_release_full(machine, machine_clear);
}

const Uuid *machine_id(const Machine *machine)
{
    return &machine->id;
}

Latch *machine_ended(const Machine *machine)
{
    return machine->ended;
}

int64_t machine_epoch(const Machine *machine)
{
    return machine->epoch;
}

void machine_stop(Machine *machine, const char *reason)
{
    g_autoptr(GError) cause = NULL;
    fail(&cause, BERTH_ERROR_NOT_RUNNING, "%s", reason);
    latch_fire(machine->ended, cause);
    keeper_destroy(machine->keeper);
    machine_hang_up(machine);
}

void machine_discard(Machine *machine)
{
    machine_stop(machine, "the machine was discarded");
    machine_unref(machine);
}

/* Whatever a keeper sends on its watch connection, that is the end of its machine. */
static void handle_end(void *data)
{
    g_autoptr(Machine) machine = data;
    Ctx ctx = ctx_with_timeout(ctx_background(), NOTICE_TIMEOUT_MS);
    KeeperEnding ending;
    if (!keeper_expect(machine->keeper->watch, &ctx, KEEPER_ENDED, keeper_ending_codec, &ending, NULL))
        ending.reason = "the keeper died, and the VMM with it";
    g_autofree char *clipped = g_strndup(ending.reason, 500);
    g_autofree char *reason = text_printable(clipped);
    machine_stop(machine, reason);
    machine->machines->on_end(machine->machines->core, machine);
}

/* The watcher's reference becomes the caller's. */
static void unwatch(Machines *machines, Machine *machine)
{
    epoll_ctl(machines->epoll_fd, EPOLL_CTL_DEL, channel_fd(machine->keeper->watch), NULL);
    hold_lock(&machines->lock);
    g_hash_table_steal(machines->watched, machine);
}

static void watch_main(void *data)
{
    Machines *machines = data;
    while (ctx_wait_fd(&machines->core->ctx, machines->epoll_fd, POLLIN, NULL)) {
        struct epoll_event event;
        if (epoll_wait(machines->epoll_fd, &event, 1, 0) != 1)
            continue;
        Machine *machine = event.data.ptr;
        unwatch(machines, machine);
        if (latch_fired(machine->ended))
            machine_unref(machine);
        else if (!thread_start(machines->core->workers, "machine-end", handle_end, machine, NULL))
            handle_end(machine);
    }
}

/* Takes the keeper. */
static Machine *machine_new(Machines *machines, const Uuid *id, KeeperHandle *keeper, GError **error)
{
    g_autoptr(Machine) machine = g_atomic_rc_box_new0(Machine);
    machine->machines = machines;
    machine->id = *id;
    machine->keeper = keeper;
    machine->ended = latch_new();
    pthread_mutex_init(&machine->lock, NULL);

    /* An ENDED that came in with the last reply is already buffered, and would never wake the watcher. */
    struct epoll_event event = { .events = channel_has_input(keeper->watch) ? EPOLLOUT : EPOLLIN,
                                 .data.ptr = machine };
    hold_lock(&machines->lock);
    if (epoll_ctl(machines->epoll_fd, EPOLL_CTL_ADD, channel_fd(keeper->watch), &event) < 0) {
        fail_errno(error, "cannot watch a keeper");
        return NULL;
    }
    g_hash_table_add(machines->watched, machine_ref(machine));
    return g_steal_pointer(&machine);
}

Machine *machine_launch(Machines *machines, const KeeperLaunch *launch, const int *fds, const Ctx *ctx,
                        GError **error)
{
    auto_fd int scratch_fd = fs_open_unlinked(machines->run_dir, error);
    if (scratch_fd < 0)
        return NULL;
    int all_fds[KEEPER_FD_COUNT];
    memcpy(all_fds, fds, sizeof all_fds);
    all_fds[KEEPER_FD_SCRATCH] = scratch_fd;

    Uuid id = uuid_random();
    KeeperHandle *keeper =
        keeper_launch(machines->run_dir_fd, id_format("", &id).text, launch, all_fds, ctx, error);
    Machine *machine = keeper ? machine_new(machines, &id, keeper, error) : NULL;
    if (machine)
        machine->agent_checked = launch->restore;
    return machine;
}

static bool adopt_one(Machines *machines, const char *name, const Ctx *ctx, GPtrArray *adopted,
                      GError **error)
{
    Uuid id;
    if (!id_parse("", name, &id, NULL))
        return true;
    Ctx bounded = ctx_with_timeout(ctx, ADOPT_TIMEOUT_MS);
    int64_t epoch;
    g_autoptr(GError) failure = NULL;
    KeeperHandle *keeper = keeper_adopt(machines->run_dir_fd, name, &bounded, &epoch, &failure);
    if (!keeper)
        return error_is(failure, BERTH_ERROR_NOT_FOUND) || fail_with(error, failure);

    Machine *machine = machine_new(machines, &id, keeper, error);
    if (!machine)
        return false;
    machine->epoch = epoch;
    g_ptr_array_add(adopted, machine);
    return true;
}

GPtrArray *machines_adopt(Machines *machines, const Ctx *ctx, GError **error)
{
    g_auto(GStrv) names = keeper_list(machines->run_dir_fd, error);
    if (!names)
        return NULL;
    g_autoptr(GPtrArray) adopted = g_ptr_array_new_with_free_func((GDestroyNotify)machine_unref);
    for (char **name = names; *name; name++)
        if (!adopt_one(machines, *name, ctx, adopted, error))
            return NULL;
    return g_steal_pointer(&adopted);
}

Machines *machines_new(Core *core, MachineEndFunc *on_end, GError **error)
{
    Machines *machines = g_new(Machines, 1);
    *machines = (Machines){
        .core = core,
        .on_end = on_end,
        .run_dir = g_build_filename(core->config->server.data_dir, "run", NULL),
        .run_dir_fd = -1,
        .epoll_fd = epoll_create1(EPOLL_CLOEXEC),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .watched = g_hash_table_new_full(NULL, NULL, (GDestroyNotify)machine_unref, NULL),
    };
    if ((machines->epoll_fd >= 0 || fail_errno(error, "epoll_create1")) &&
        fs_make_dirs(machines->run_dir, error) &&
        (machines->run_dir_fd = fs_open_read(machines->run_dir, error)) >= 0 &&
        thread_start(core->workers, "machine-watch", watch_main, machines, error))
        return machines;
    machines_free(machines);
    return NULL;
}

static void stop_if_unclaimed(void *machine, void *value, void *data)
{
    if (machine_epoch(machine) == 0)
        machine_stop(machine, "the server is stopping");
}

void machines_free(Machines *machines)
{
    g_hash_table_foreach(machines->watched, stop_if_unclaimed, NULL);
    g_hash_table_unref(machines->watched);
    fd_close(&machines->epoll_fd);
    fd_close(&machines->run_dir_fd);
    g_free(machines->run_dir);
    g_free(machines);
}

bool machine_explain(Machine *machine, GError **error)
{
    if (!error || !(error_is(*error, BERTH_ERROR_CLOSED) || error_is(*error, BERTH_ERROR_PROTOCOL)))
        return false;
    Ctx notice = ctx_with_timeout(ctx_background(), NOTICE_TIMEOUT_MS);
    g_autoptr(GError) first = g_steal_pointer(error);
    if (ctx_wait_latch(&notice, machine->ended, NULL))
        return fail_with(error, latch_cause(machine->ended));
    return fail(error, BERTH_ERROR_UNAVAILABLE, "lost touch with the sandbox: %s", first->message);
}

static Channel *request_at(Machine *machine, const Ctx *ctx, uint8_t type, int64_t epoch, GError **error)
{
    Ctx alive = ctx_with_cancel(ctx, machine->ended);
    return ctx_check(&alive, error) ? keeper_request(machine->keeper, &alive, type, epoch, error) : NULL;
}

Channel *machine_request(Machine *machine, const Ctx *ctx, uint8_t type, GError **error)
{
    return request_at(machine, ctx, type, machine->epoch, error);
}

/* A request whose reply is OK. Gives the connection, for the descriptor that may have come with it. */
static Channel *call(Machine *machine, const Ctx *ctx, uint8_t type, int64_t epoch, GError **error)
{
    Ctx bounded = ctx_with_timeout(ctx, KEEPER_TIMEOUT_MS);
    g_autoptr(Channel) channel = request_at(machine, &bounded, type, epoch, error);
    if (channel && keeper_expect(channel, &bounded, KEEPER_OK, NULL, NULL, error))
        return g_steal_pointer(&channel);
    machine_explain(machine, error);
    return NULL;
}

bool machine_claim(Machine *machine, const Ctx *ctx, int64_t epoch, GError **error)
{
    g_autoptr(Channel) channel = call(machine, ctx, KEEPER_CLAIM, epoch, error);
    if (channel)
        machine->epoch = epoch;
    return channel != NULL;
}

bool machine_set_running(Machine *machine, const Ctx *ctx, bool running, GError **error)
{
    g_autoptr(Channel) channel =
        call(machine, ctx, running ? KEEPER_RESUME : KEEPER_PAUSE, machine->epoch, error);
    return channel != NULL;
}

static Channel *take_spare(Machine *machine)
{
    hold_lock(&machine->lock);
    return g_queue_pop_head(&machine->spare_connections);
}

static bool check_agent(Machine *machine, Channel *channel, const Ctx *ctx, GError **error)
{
    Ctx alive = ctx_with_cancel(ctx, machine->ended);
    Ctx bounded = ctx_with_timeout(&alive, KEEPER_TIMEOUT_MS);
    GuestHello hello = { GUEST_PROTOCOL_VERSION };
    Frame frame;
    if (!channel_send(channel, &bounded, GUEST_HELLO, guest_hello_codec, &hello, error) ||
        !channel_receive(channel, &bounded, &frame, error) ||
        !frame_expect(&frame, GUEST_HELLO, guest_hello_codec, &hello, error))
        return machine_explain(machine, error);
    if (hello.version > GUEST_PROTOCOL_VERSION)
        return fail(error, BERTH_ERROR_UNSUPPORTED,
                    "the sandbox's agent speaks guest protocol version %u, and this Berth only %d; run the "
                    "newer Berth",
                    hello.version, GUEST_PROTOCOL_VERSION);
    machine->agent_checked = true;
    return true;
}

Channel *machine_dial(Machine *machine, const Ctx *ctx, GError **error)
{
    for (Channel *spare; (spare = take_spare(machine)); channel_free(spare))
        if (!channel_has_input(spare))
            return spare;

    g_autoptr(Channel) reply = call(machine, ctx, KEEPER_DIAL, machine->epoch, error);
    if (!reply)
        return NULL;
    int fd = channel_take_fd(reply);
    if (fd < 0)
        return fail_null(error, BERTH_ERROR_UNAVAILABLE, "the server has run out of file descriptors");
    g_autoptr(Channel) channel = channel_new(fd);
    return machine->agent_checked || check_agent(machine, channel, ctx, error) ? g_steal_pointer(&channel)
                                                                               : NULL;
}

void machine_hand_back(Machine *machine, Channel *channel)
{
    channel_trim(channel);
    hold_lock(&machine->lock);
    if (machine->spare_connections.length < SPARE_CONNECTIONS_MAX && !latch_fired(machine->ended))
        g_queue_push_head(&machine->spare_connections, channel);
    else
        channel_free(channel);
}

void machine_hang_up(Machine *machine)
{
    for (Channel *spare; (spare = take_spare(machine));)
        channel_free(spare);
}
