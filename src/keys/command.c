#include "keys/command.h"

#include "base/cleanup.h"
#include "base/fs.h"
#include "base/io.h"
#include "base/spawn.h"

#include <fcntl.h>
#include <string.h>

#define OUTPUT_MAX_BYTES (2UL * WRAPPED_MAX_BYTES)
#define COMPLAINT_MAX_BYTES 400

typedef struct {
    int read_fd, write_fd;
} Pipe;

static void pipe_clear(Pipe *pipe)
{
    fd_close(&pipe->read_fd);
    fd_close(&pipe->write_fd);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Pipe, pipe_clear)

/* Keys pass through pipes, whose pages are never swapped out. Each holds all that passes through it. */
static bool pipe_init(Pipe *pipe, GError **error)
{
    int fds[2];
    if (pipe2(fds, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot make a pipe");
    *pipe = (Pipe){ fds[0], fds[1] };
    return fcntl(pipe->write_fd, F_SETPIPE_SZ, (int)OUTPUT_MAX_BYTES) >= 0 ||
           fail_errno(error, "cannot size a pipe");
}

static bool fill(Pipe *pipe, const Ctx *ctx, GBytes *input, GError **error)
{
    auto_wiped char *text = provider_encode(g_bytes_get_data(input, NULL), g_bytes_get_size(input));
    auto_fd int fd = g_steal_fd(&pipe->write_fd);
    return io_write_all(ctx, fd, text, strlen(text), error) && io_write_all(ctx, fd, "\n", 1, error);
}

/* Takes what is there, since something that the program left running may hold the pipe open. */
static GBytes *drain(const Pipe *pipe)
{
    auto_wiped char *text = g_malloc0(OUTPUT_MAX_BYTES + 1);
    if (fcntl(pipe->read_fd, F_SETFL, O_NONBLOCK) < 0 || read(pipe->read_fd, text, OUTPUT_MAX_BYTES) <= 0)
        return NULL;
    return provider_decode(text);
}

static void explain(const char *name, int status, int complaint_fd, GError **error)
{
    char complaint[COMPLAINT_MAX_BYTES + 1] = "";
    off_t size = lseek(complaint_fd, 0, SEEK_END);
    if (pread(complaint_fd, complaint, COMPLAINT_MAX_BYTES, MAX(size - COMPLAINT_MAX_BYTES, 0)) < 0)
        *complaint = '\0';
    g_autofree char *ending = child_status_text(status);
    fail(error, status == KEY_COMMAND_REVOKED ? BERTH_ERROR_REVOKED : BERTH_ERROR_UNAVAILABLE, "%s %s%s%s",
         name, ending, *g_strstrip(complaint) ? ": " : "", complaint);
}

GBytes *key_command_run(const Ctx *ctx, const char *program, const char *const *lead, const char *verb,
                        const KeyUse *use, GBytes *input, int *status, GError **error)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_addv(builder, (const char **)lead);
    g_strv_builder_add_many(builder, verb, use->key_name, id_format("org_", &use->org).text, NULL);
    g_auto(GStrv) argv = g_strv_builder_end(builder);

    g_auto(Pipe) in = { -1, -1 };
    g_auto(Pipe) out = { -1, -1 };
    auto_fd int complaint_fd = fs_memory_file("stderr", 0, error);
    if (complaint_fd < 0 || !pipe_init(&in, error) || !pipe_init(&out, error) ||
        !fill(&in, ctx, input, error))
        return NULL;
    g_auto(Child) child = CHILD_INIT;
    SpawnSpec spec = { .program = program,
                       .argv = (const char *const *)argv,
                       .fds = (int[]){ in.read_fd, out.write_fd, complaint_fd },
                       .fd_count = 3 };
    if (!child_spawn(&child, &spec, error) || !child_wait(&child, ctx, status, error)) {
        fail_prefix(error, "%s", lead[0]);
        return NULL;
    }
    if (*status != 0) {
        explain(lead[0], *status, complaint_fd, error);
        return NULL;
    }
    GBytes *output = drain(&out);
    if (!output)
        fail(error, BERTH_ERROR_PROTOCOL, "%s should print the base64 of 1 to %d bytes", lead[0],
             WRAPPED_MAX_BYTES);
    return output;
}

static void *command_open(GHashTable *options, GError **error)
{
    return provider_check_path(options, "program", error) ? g_strdup(g_hash_table_lookup(options, "program"))
                                                          : NULL;
}

static GBytes *command_wrap(void *program, const Ctx *ctx, const KeyUse *use, const Key *key, GError **error)
{
    g_autoptr(GBytes) plain = g_bytes_new_static(key, sizeof *key);
    return key_command_run(ctx, program, (const char *[]){ program, NULL }, "wrap", use, plain, &(int){ 0 },
                           error);
}

static GBytes *command_unwrap(void *program, const Ctx *ctx, const KeyUse *use, GBytes *wrapped,
                              GError **error)
{
    return key_command_run(ctx, program, (const char *[]){ program, NULL }, "unwrap", use, wrapped,
                           &(int){ 0 }, error);
}

const ProviderType command_provider = {
    .name = "command",
    .required = (const char *[]){ "program", NULL },
    .optional = (const char *[]){ NULL },
    .open = command_open,
    .close = g_free,
    .wrap = command_wrap,
    .unwrap = command_unwrap,
};
