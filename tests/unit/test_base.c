#include "base/cleanup.h"
#include "base/crypto.h"
#include "base/fs.h"
#include "base/io.h"
#include "base/spawn.h"
#include "base/text.h"
#include "base/uuid.h"

#include <signal.h>
#include <string.h>

static void test_durations(void)
{
    static const struct {
        const char *text;
        int64_t ms; /* -1 is refused */
        const char *canonical;
    } cases[] = {
        { "90s", 90000, "90s" },
        { "120s", 120000, "2m" },
        { "1.5h", 5400000, "90m" },
        { "0.29s", 290, "0.29s" },
        { "7d", 604800000, "7d" },
        { "0s", 0, "0s" },
        { "0.0001s", 1, "0.001s" },
        { "", -1 },
        { "10", -1 },
        { "s", -1 },
        { "-1s", -1 },
        { "1.s", -1 },
        { "1e3s", -1 },
        { "10ms", -1 },
        { "1h30m", -1 },
        { "99999999d", -1 },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        int64_t ms = -1;
        g_assert_cmpint(duration_parse(cases[i].text, &ms, NULL), ==, cases[i].ms >= 0);
        g_assert_cmpint(ms, ==, cases[i].ms);
        TimeText text = duration_format(ms);
        if (cases[i].canonical)
            g_assert_cmpstr(text.text, ==, cases[i].canonical);
    }
}

static void test_ids(void)
{
    Uuid id = uuid_random(), parsed;
    IdText text = id_format(ID_SANDBOX, &id);
    g_assert_true(id_parse(ID_SANDBOX, text.text, &parsed, NULL));
    g_assert_true(uuid_equal(&id, &parsed));
    g_assert_false(id_parse(ID_OPERATION, text.text, &parsed, NULL));
    g_assert_false(id_parse(ID_SANDBOX, "sbx_1234", &parsed, NULL));
}

static void test_hostile_text(void)
{
    g_autofree char *line = text_printable("é\x1b[2J\n\xff\xe2\x80\xae");
    g_assert_cmpstr(line, ==, "é\\x1b[2J\\n\\xff\\xe2\\x80\\xae");

    g_autoptr(json_t) string = json_lossy_stringn("a\0\xff", 3);
    g_assert_cmpmem(json_string_value(string), json_string_length(string), "a\0\xef\xbf\xbd", 5);
}

static void test_sealing(void)
{
    Key key, other;
    crypto_random(&key, sizeof key);
    crypto_random(&other, sizeof other);
    g_autoptr(GBytes) sealed = crypto_seal(&key, "note", "hello", 5);
    g_autoptr(GBytes) plain = crypto_open(&key, "note", sealed, NULL);
    g_assert_cmpmem(g_bytes_get_data(plain, NULL), g_bytes_get_size(plain), "hello", 5);
    g_assert_null(crypto_open(&other, "note", sealed, NULL));
    g_assert_null(crypto_open(&key, "other", sealed, NULL));

    size_t size = g_bytes_get_size(sealed);
    for (size_t i = 0; i < size; i++) {
        uint8_t *copy = g_memdup2(g_bytes_get_data(sealed, NULL), size);
        copy[i] ^= 1;
        g_autoptr(GBytes) damaged = g_bytes_new_take(copy, size);
        g_assert_null(crypto_open(&key, "note", damaged, NULL));
    }
}

static void assert_read_ends_with(const Ctx *ctx, BerthError code)
{
    auto_fd int ours = -1;
    auto_fd int theirs = -1;
    g_assert_true(io_socket_pair(&ours, &theirs, NULL));
    char byte;
    g_autoptr(GError) error = NULL;
    g_assert_false(io_read_exact(ctx, ours, &byte, 1, &error));
    g_assert_error(error, BERTH_ERROR, (int)code);
}

static void test_waits_end(void)
{
    Ctx timed = ctx_with_timeout(ctx_background(), 5);
    assert_read_ends_with(&timed, BERTH_ERROR_TIMEOUT);

    g_autoptr(Latch) latch = latch_new();
    g_autoptr(GError) cause = NULL;
    fail(&cause, BERTH_ERROR_NOT_RUNNING, "gone");
    latch_fire(latch, cause);
    Ctx cancelled = ctx_with_cancel(ctx_background(), latch);
    Ctx grandchild = ctx_with_timeout(&cancelled, MS_PER_HOUR);
    assert_read_ends_with(&grandchild, BERTH_ERROR_NOT_RUNNING);

    auto_fd int client = -1;
    int peer = -1;
    g_assert_true(io_socket_pair(&client, &peer, NULL));
    fd_close(&peer);
    Ctx abandoned = ctx_with_peer(ctx_background(), client);
    assert_read_ends_with(&abandoned, BERTH_ERROR_CANCELLED);
}

static void test_sealed_file(void)
{
    g_autoptr(GBytes) contents = g_bytes_new_static("abc", 3);
    auto_fd int fd = fs_sealed_copy("test", contents, NULL);
    g_assert_false(io_pwrite_all(fd, "x", 1, 0, NULL));
    g_autoptr(GBytes) again = fs_read_fd(fd, 3, NULL);
    g_assert_true(g_bytes_equal(again, contents));
    g_assert_null(fs_read_fd(fd, 2, NULL));
}

static void test_programs(void)
{
    /* Not close-on-exec, and still the child must not get it. */
    auto_fd int stray = dup(STDOUT_FILENO);
    g_assert_cmpint(stray, >, 2);
    g_autofree char *fds =
        program_output(ctx_background(), (const char *[]){ "sh", "-c", "ls /proc/$$/fd", NULL }, NULL);
    g_assert_cmpstr(fds, ==, "0\n1\n2\n");

    g_autoptr(GError) error = NULL;
    g_assert_null(program_output(ctx_background(),
                                 (const char *[]){ "sh", "-c", "echo why >&2; exit 3", NULL }, &error));
    g_assert_cmpstr(error->message, ==, "sh exited with status 3: why");
    g_clear_error(&error);
    g_assert_null(program_output(ctx_background(), (const char *[]){ "no-such-program", NULL }, &error));
    g_assert_error(error, BERTH_ERROR, BERTH_ERROR_NOT_FOUND);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/base/durations", test_durations);
    g_test_add_func("/base/ids", test_ids);
    g_test_add_func("/base/hostile-text", test_hostile_text);
    g_test_add_func("/base/sealing", test_sealing);
    g_test_add_func("/base/waits-end", test_waits_end);
    g_test_add_func("/base/sealed-file", test_sealed_file);
    g_test_add_func("/base/programs", test_programs);
    return g_test_run();
}
