/* Each direction copies through a buffer until a read fills it. From then on it splices through a pipe, until
 * the stream has been quiet for a while. Pipes are rationed: the kernel counts their pages against a quota of
 * the user's, and most connections never need one. */
#include "gateway/passage.h"

#include "base/cleanup.h"

#include <fcntl.h>
#include <stdatomic.h>

#define COPY_BYTES (16 * KIB)
#define PIPE_BYTES MIB
#define PIPES_MAX 8
#define PIPE_IDLE_MS 1000
#define LAST_WORDS_MS 1000

static atomic_int pipes_in_use;

typedef struct {
    Passage *passage;
    atomic_bool broken; /* a write has failed, so an end of stream may be a reset that the write consumed */
    bool held_back;
} Run;

typedef struct {
    Run *run;
    const Ctx *ctx;
    Stream *from, *to;
    bool outward;
    int pipe[2];
} Pump;

typedef enum {
    STEP_MOVED,
    STEP_ENDED,
    STEP_UNWRITABLE,
    STEP_FAILED,
} Step;

static void pump_drop_pipe(Pump *pump)
{
    if (pump->pipe[0] >= 0)
        pipes_in_use--;
    fd_close(&pump->pipe[0]);
    fd_close(&pump->pipe[1]);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Pump, pump_drop_pipe)

static void pump_try_pipe(Pump *pump)
{
    if (pipes_in_use++ >= PIPES_MAX || pipe2(pump->pipe, O_NONBLOCK | O_CLOEXEC) < 0)
        pipes_in_use--;
    else
        fcntl(pump->pipe[0], F_SETPIPE_SZ, (int)PIPE_BYTES); /* a smaller one is only slower */
}

static bool admit(const Pump *pump, size_t size, GError **error)
{
    Passage *passage = pump->run->passage;
    if (!passage->pass(passage->flow, pump->ctx, pump->outward, size, error))
        return false;
    *(pump->outward ? &passage->sent_bytes : &passage->received_bytes) += size;
    return true;
}

static Step copy_some(Pump *pump, GError **error)
{
    char buffer[COPY_BYTES];
    ssize_t got = stream_read(pump->from, pump->ctx, buffer, sizeof buffer, error);
    if (got == 0)
        return STEP_ENDED;
    if (got < 0 || !admit(pump, (size_t)got, error))
        return STEP_FAILED;
    if (got == sizeof buffer && pump->run->passage->bare)
        pump_try_pipe(pump);
    return stream_write(pump->to, pump->ctx, &(struct iovec){ buffer, (size_t)got }, 1, NULL)
               ? STEP_MOVED
               : STEP_UNWRITABLE;
}

static bool drain_pipe(Pump *pump, size_t size)
{
    int fd = stream_fd(pump->to);
    while (size > 0) {
        ssize_t put = splice(pump->pipe[0], NULL, fd, NULL, size, SPLICE_F_NONBLOCK);
        if (put > 0)
            size -= (size_t)put;
        else if (errno != EAGAIN || !ctx_wait_fd(pump->ctx, fd, POLLOUT, NULL))
            return false;
    }
    return true;
}

static Step splice_some(Pump *pump, GError **error)
{
    int fd = stream_fd(pump->from);
    Ctx patience = ctx_with_timeout(pump->ctx, PIPE_IDLE_MS);
    ssize_t got = ctx_wait_fd(&patience, fd, POLLIN, NULL)
                      ? splice(fd, NULL, pump->pipe[1], NULL, PIPE_BYTES, SPLICE_F_NONBLOCK)
                      : 0;
    /* A plain read tells the end from a pause, and gets past urgent data, at which splice() stops. */
    if (got == 0 || (got < 0 && errno == EAGAIN)) {
        pump_drop_pipe(pump);
        return STEP_MOVED;
    }
    if (got < 0 ? !fail_errno(error, "the connection broke") : !admit(pump, (size_t)got, error))
        return STEP_FAILED;
    return drain_pipe(pump, (size_t)got) ? STEP_MOVED : STEP_UNWRITABLE;
}

static bool fail_reset(GError **error)
{
    return fail(error, BERTH_ERROR_CLOSED, "the connection was reset");
}

static bool pump_run(Pump *pump, GError **error)
{
    Step step;
    do
        step = pump->pipe[0] >= 0 ? splice_some(pump, error) : copy_some(pump, error);
    while (step == STEP_MOVED);
    pump_drop_pipe(pump);

    /* What the other side sent before it went away, such as the reason, is still to be delivered. */
    if (step == STEP_UNWRITABLE) {
        pump->run->broken = true;
        return ctx_sleep(pump->ctx, LAST_WORDS_MS, error) && fail_reset(error);
    }
    if (step == STEP_FAILED)
        return false;
    if (pump->run->broken)
        return fail_reset(error);
    stream_end(pump->to);
    return true;
}

static bool run_direction(Run *run, const Ctx *ctx, bool outward, GError **error)
{
    Stream *guest = run->passage->guest, *upstream = run->passage->upstream;
    g_auto(Pump) pump = { run,     ctx,       outward ? guest : upstream, outward ? upstream : guest,
                          outward, { -1, -1 } };
    if (!pump_run(&pump, error))
        return false;
    if (!run->passage->bare)
        return true;
    /* A peer that has ended its half can still reset the whole, while the other direction is quiet. */
    struct pollfd source = { .fd = stream_fd(pump.from) };
    return ctx_poll(ctx, &source, 1, error) &&
           ((!(source.revents & POLLERR) && !run->broken) || fail_reset(error));
}

static bool run_outward(void *data, const Ctx *ctx, GError **error)
{
    Run *run = data;
    const Passage *passage = run->passage;
    run->held_back = passage->open_outward && !passage->open_outward(passage->open_data, ctx, error);
    return !run->held_back && run_direction(run, ctx, true, error);
}

static bool run_inward(void *run, const Ctx *ctx, GError **error)
{
    return run_direction(run, ctx, false, error);
}

bool passage_run(Passage *passage, const Ctx *ctx, GError **error)
{
    Run run = { .passage = passage };
    if (duplex_run(ctx, run_inward, run_outward, &run, DUPLEX_UNTIL_BOTH, error))
        return true;
    if (!run.held_back)
        stream_abort(passage->guest);
    stream_abort(passage->upstream);
    return false;
}
