#include "cli/remote_build.h"

#include "base/crypto.h"
#include "base/text.h"
#include "catalog/templates.h"
#include "cli/context.h"
#include "cli/remote_lookup.h"
#include "cli/values.h"
#include "http/sse.h"
#include "oci/import.h"

#include <stdio.h>
#include <string.h>

#define EVENT_MAX_BYTES (64 * 1024UL)
#define IMAGE_NAME_SHOWN_BYTES 60

char *template_target(const char *name, const char *rest)
{
    g_autofree char *escaped = g_uri_escape_string(name, NULL, FALSE);
    return g_strconcat("/v1/templates/", escaped, rest, NULL);
}

char *template_split(const char *reference, const char **tag)
{
    const char *colon = strchr(reference, ':');
    *tag = colon ? colon + 1 : NULL;
    return g_strndup(reference, strcspn(reference, ":"));
}

bool remote_template_exists(Remote *remote, const Ctx *ctx, const char *reference)
{
    const char *tag;
    g_autofree char *name = template_split(reference, &tag), *target = template_target(name, "");
    g_autoptr(json_t) template = remote_call(remote, ctx, "GET", target, NULL, NULL);
    const json_t *tags = json_object_get(template, "tags");
    for (size_t i = 0; i < json_array_size(tags); i++)
        if (g_str_equal(json_text(json_array_get(tags, i), "tag"), tag ?: "latest"))
            return true;
    return false;
}

static void print_line(FILE *out, const char *lead, const char *text)
{
    g_autofree char *spaced = g_strdelimit(g_strdup(text), "\t", ' '), *printable = text_printable(spaced);
    fprintf(out, "%s%s\n", lead, printable);
    fflush(out);
}

static void print_entry(const char *data, LogShown shown)
{
    g_autoptr(json_t) entry = json_loads(data, 0, NULL);
    const char *kind = json_text(entry, "kind");
    bool is_error = g_str_equal(kind, "error");
    if (shown == LOG_HIDDEN || (is_error && shown == LOG_ON_STDERR))
        return;
    g_autofree char *number =
        g_strdup_printf("[%" JSON_INTEGER_FORMAT "] ", json_integer_value(json_object_get(entry, "step")));
    print_line(shown == LOG_ON_STDOUT ? stdout : stderr,
               g_str_equal(kind, "step") ? number
               : is_error                ? "error: "
                                         : "    ",
               json_text(entry, "text"));
}

static bool print_log(Remote *remote, const Ctx *ctx, const char *id, LogShown shown, GError **error)
{
    g_autofree char *target = g_strconcat("/v1/builds/", id, "/logs", NULL);
    if (!remote_request(remote, ctx, "GET", target, NULL, SSE_CONTENT_TYPE, error))
        return false;
    g_autoptr(SseParser) parser = sse_parser_new(EVENT_MAX_BYTES);
    char buffer[16384];
    for (ssize_t got; (got = http_client_read(remote->http, ctx, buffer, sizeof buffer, error));) {
        if (got < 0 || !sse_parser_feed(parser, buffer, (size_t)got, error))
            return fail_prefix(error, "lost the log of %s", id);
        for (const SseEvent *event; (event = sse_parser_next(parser));)
            if (g_str_equal(event->name, "log"))
                print_entry(event->data, shown);
    }
    return true;
}

json_t *remote_build_follow(Remote *remote, const Ctx *ctx, const char *id, LogShown shown, GError **error)
{
    g_autofree char *target = g_strconcat("/v1/builds/", id, NULL);
    return print_log(remote, ctx, id, shown, error) ? remote_call(remote, ctx, "GET", target, NULL, error)
                                                    : NULL;
}

static char *take_result(const json_t *build, LogShown shown, GError **error)
{
    if (g_str_equal(json_text(build, "state"), "ready")) {
        g_autofree char *reference =
            g_strconcat(json_text(build, "template"), "@", json_text(build, "digest"), NULL);
        return text_printable(reference);
    }
    const json_t *failure = json_object_get(build, "failure");
    g_auto(GStrv) lines = g_strsplit(json_text(failure, "output"), "\n", -1);
    for (char **line = lines; shown == LOG_HIDDEN && *line && line[1]; line++)
        print_line(stderr, "    ", *line);
    return fail_null(error, BERTH_ERROR_PRECONDITION, "%s", json_text(failure, "message"));
}

char *remote_build_run(Remote *remote, const Interrupts *interrupts, const char *name, const json_t *request,
                       LogShown shown, GError **error)
{
    Ctx ctx = ctx_with_cancel(ctx_background(), interrupts->first);
    Ctx patient = ctx_with_cancel(ctx_background(), interrupts->second);
    g_autofree char *target = template_target(name, "/builds");
    g_autoptr(json_t) accepted = remote_call(remote, &patient, "POST", target, request, error);
    g_autofree char *id = accepted ? lookup_take_id(accepted, "id", ID_BUILD, error) : NULL;
    g_autoptr(json_t) build = id ? remote_build_follow(remote, &ctx, id, shown, error) : NULL;
    if (id && !build && latch_fired(interrupts->first)) {
        g_autofree char *cancel = g_strconcat("/v1/builds/", id, ":cancel", NULL);
        json_decref(remote_call(remote, &patient, "POST", cancel, NULL, NULL));
    }
    return build ? take_result(build, shown, error) : NULL;
}

static bool is_path(const char *image)
{
    return *image == '/' || *image == '.' || g_file_test(image, G_FILE_TEST_IS_REGULAR);
}

static char *upload_image(Remote *remote, const Ctx *ctx, const char *path, GError **error)
{
    if (!g_file_test(path, G_FILE_TEST_IS_DIR))
        return context_upload_file(remote, ctx, path, error);
    g_autofree char *marker = g_build_filename(path, "oci-layout", NULL);
    if (!g_file_test(marker, G_FILE_TEST_EXISTS))
        return fail_null(error, BERTH_ERROR_INVALID, "%s is not an OCI layout: it has no file oci-layout",
                         path);
    return context_upload(remote, ctx, &(Context){ path }, (char *[]){ ".", NULL }, error);
}

bool remote_build_from_image(Remote *remote, const Ctx *ctx, const char *image, const LoginFlags *login,
                             json_t *request, GError **error)
{
    json_t *from = json_object();
    json_object_set_new(request, "from", from);
    if (!is_path(image))
        return oci_reference_check(image, error) && value_set_text(from, "image", "--image", image, error) &&
               logins_apply(login, ctx, (char *[]){ (char *)image, NULL }, request, error);
    g_autofree char *hash = upload_image(remote, ctx, image, error);
    return hash && json_object_set_new(from, "upload", json_string(hash)) == 0;
}

/* Readable, and different for different images. */
static char *name_for_image(const char *image)
{
    g_autofree char *whole = is_path(image) ? g_canonicalize_filename(image, NULL) : g_strdup(image);
    Digest digest = crypto_sha256(whole, strlen(whole));
    g_autofree char *last_part = g_path_get_basename(whole), *lower = g_ascii_strdown(last_part, -1);
    return g_strdup_printf("image.%.*s.%.10s", IMAGE_NAME_SHOWN_BYTES,
                           g_strcanon(lower, G_CSET_a_2_z G_CSET_DIGITS "._", '-'),
                           digest_format(&digest).text);
}

bool remote_image_resolve_in(Remote *remote, const Interrupts *interrupts, json_t *request, GError **error)
{
    if (!json_object_get(request, "image"))
        return true;
    Ctx ctx = ctx_with_cancel(ctx_background(), interrupts->first);
    g_autofree char *image = g_strdup(json_text(request, "image")), *name = name_for_image(image);
    bool pulls = json_is_true(json_object_get(request, "pull"));
    json_object_del(request, "image");
    json_object_del(request, "pull");
    json_object_set_new(request, "template", json_string(name));
    bool exists = remote_template_exists(remote, &ctx, name);
    if (exists && !pulls && !is_path(image))
        return true;

    g_autoptr(json_t) build = json_object();
    g_autofree char *built =
        remote_build_from_image(remote, &ctx, image, &(LoginFlags){ 0 }, build, error)
            ? remote_build_run(remote, interrupts, name, build, exists ? LOG_HIDDEN : LOG_ON_STDERR, error)
            : NULL;
    return built != NULL;
}

json_t *template_pool_request(const char *size, GError **error)
{
    guint64 number = 0;
    bool automatic = g_str_equal(size, "auto");
    if (!automatic && !g_ascii_string_to_unsigned(size, 10, 0, UINT32_MAX, &number, NULL))
        return fail_null(error, BERTH_ERROR_INVALID, "a pool's size is a whole number or auto, not '%s'",
                         size);
    return json_pack("{so}", "pool_size", automatic ? json_null() : json_integer((json_int_t)number));
}
