/* Imports an image into a file, as the server would, so that tests can look at the filesystem itself. Prints
 * the image's configuration, or the error, as JSON. */
#include "base/cleanup.h"
#include "base/io.h"
#include "base/text.h"
#include "oci/import.h"

#include <fcntl.h>
#include <signal.h>

static char *archive_path, *reference, *allow_private = "", *deny = "", *resolvers = "127.0.0.1:1";
static OciAccess access_settings;
static gint64 max_mib = 4096, timeout_ms = 600000;

static const GOptionEntry options[] = {
    { "archive", 0, 0, G_OPTION_ARG_FILENAME, &archive_path },
    { "image", 0, 0, G_OPTION_ARG_FILENAME, &reference },
    { "allow-private", 0, 0, G_OPTION_ARG_STRING, &allow_private },
    { "deny", 0, 0, G_OPTION_ARG_STRING, &deny },
    { "resolver", 0, 0, G_OPTION_ARG_STRING, &resolvers },
    { "ca-file", 0, 0, G_OPTION_ARG_FILENAME, &access_settings.ca_file },
    { "plain-http", 0, 0, G_OPTION_ARG_STRING, &access_settings.insecure_registries },
    { "mirror", 0, 0, G_OPTION_ARG_STRING, &access_settings.mirror },
    { "username", 0, 0, G_OPTION_ARG_STRING, &access_settings.username },
    { "password", 0, 0, G_OPTION_ARG_STRING, &access_settings.password },
    { "max-mib", 0, 0, G_OPTION_ARG_INT64, &max_mib },
    { "timeout-ms", 0, 0, G_OPTION_ARG_INT64, &timeout_ms },
    { NULL },
};

static OciImage *open_image(const Ctx *ctx, const char *disk_path, GError **error)
{
    if (archive_path) {
        g_autofree char *scratch_dir = g_path_get_dirname(disk_path);
        OciArchive archive = { open(archive_path, O_RDONLY), reference, scratch_dir,
                               (uint64_t)max_mib * MIB };
        return oci_image_open_archive(&archive, ctx, error);
    }
    if (!reference)
        return oci_image_empty();
    DialerSettings settings = { resolvers, "127.0.0.1 localhost\n", allow_private, deny, "" };
    g_autoptr(Dialer) dialer = dialer_new(&settings, error);
    access_settings.dialer = dialer;
    return dialer ? oci_image_pull(reference, &access_settings, ctx, error) : NULL;
}

static json_t *list_of(char **strings)
{
    json_t *list = json_array();
    for (; *strings; strings++)
        json_array_append_new(list, json_string(*strings));
    return list;
}

static json_t *import(const char *disk_path, GError **error)
{
    Ctx ctx = ctx_with_timeout(ctx_background(), timeout_ms);
    g_autoptr(OciImage) image = open_image(&ctx, disk_path, error);
    auto_fd int disk_fd = open(disk_path, O_RDWR | O_CREAT | O_TRUNC, 0600);
    if (!image || !oci_image_write(image, &ctx, disk_fd, (uint64_t)max_mib * MIB, NULL, error))
        return NULL;
    const OciConfig *config = oci_image_config(image);
    return json_pack("{ss so ss ss so so so}", "digest", config->digest, "env", list_of(config->env), "user",
                     config->user, "workdir", config->workdir, "entrypoint", list_of(config->entrypoint),
                     "cmd", list_of(config->cmd), "shell", list_of(config->shell));
}

int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN);
    if (argc > 1 && g_str_equal(argv[1], "unpack"))
        return oci_unpack_main(argc - 1, argv + 1);
    g_autoptr(GOptionContext) parser = g_option_context_new("DISK");
    g_option_context_add_main_entries(parser, options, NULL);
    if (!g_option_context_parse(parser, &argc, &argv, NULL) || argc != 2)
        return 2;

    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) result = import(argv[1], &error);
    if (error)
        result = json_pack("{ss so}", "code", error_code_names[error_code(error)], "message",
                           json_lossy_string(error->message));
    json_dumpfd(result, STDOUT_FILENO, 0);
    return error != NULL;
}
