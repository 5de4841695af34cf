#include "cli/logins.h"

#include "base/fs.h"
#include "base/io.h"
#include "base/spawn.h"
#include "cli/cli.h"
#include "cli/remote.h"
#include "cli/transfer.h"
#include "oci/reference.h"

#include <string.h>

#define CONFIG_MAX_BYTES MIB
#define PASSWORD_MAX_BYTES (64 * KIB)
#define HELPER_TIMEOUT_MS MS_PER_MINUTE
/* Docker files its default registry's login under this. */
#define DEFAULT_REGISTRY_HOST "index." REFERENCE_DEFAULT_REGISTRY
#define DEFAULT_REGISTRY_KEY "https://" DEFAULT_REGISTRY_HOST "/v1/"

static json_t *login_json(const char *registry, const char *username, const char *password)
{
    return *username
               ? json_pack("{ss ss ss}", "registry", registry, "username", username, "password", password)
               : NULL;
}

static json_t *read_docker_config(void)
{
    const char *directory = g_getenv("DOCKER_CONFIG");
    g_autofree char *path = directory && *directory
                                ? g_build_filename(directory, "config.json", NULL)
                                : g_build_filename(g_get_home_dir(), ".docker/config.json", NULL);
    g_autoptr(GBytes) text = fs_read(path, CONFIG_MAX_BYTES, NULL);
    json_t *config = text ? json_loads(g_bytes_get_data(text, NULL), 0, NULL) : NULL;
    if (text && !config)
        cli_say("passing over %s, which is not JSON", path);
    return config;
}

/* A key is a host, or a URL of one. */
static json_t *find_member(json_t *object, const char *registry)
{
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        const char *start = strstr(key, "://") ? strstr(key, "://") + strlen("://") : key;
        g_autofree char *host = g_ascii_strdown(start, (gssize)strcspn(start, "/"));
        if (g_str_equal(g_str_equal(host, DEFAULT_REGISTRY_HOST) ? REFERENCE_DEFAULT_REGISTRY : host,
                        registry))
            return value;
    }
    return NULL;
}

static json_t *login_from_entry(const json_t *entry, const char *registry)
{
    size_t size;
    g_autofree guchar *decoded = g_base64_decode(json_text(entry, "auth"), &size);
    g_autofree char *pair = g_strndup((char *)decoded, size);
    g_auto(GStrv) parts = g_strsplit(pair ?: "", ":", 2);
    if (g_strv_length(parts) == 2)
        return login_json(registry, parts[0], parts[1]);
    return login_json(registry, json_text(entry, "username"), json_text(entry, "password"));
}

/* A helper fails when it has no login, and the image may need none. */
static json_t *login_from_helper(const Ctx *ctx, const char *helper, const char *registry)
{
    const char *key = g_str_equal(registry, REFERENCE_DEFAULT_REGISTRY) ? DEFAULT_REGISTRY_KEY : registry;
    g_autofree char *program = g_strconcat("docker-credential-", helper, NULL);
    auto_fd int question = fs_memory_file("question", 0, NULL), answer = fs_memory_file("answer", 0, NULL);
    SpawnSpec spec = { .argv = (const char *[]){ program, "get", NULL },
                       .fds = (int[]){ question, answer },
                       .fd_count = 2 };
    Ctx bounded = ctx_with_timeout(ctx, HELPER_TIMEOUT_MS);
    g_auto(Child) child = CHILD_INIT;
    g_autoptr(GError) error = NULL;
    int status;
    if (!io_pwrite_all(question, key, strlen(key), 0, &error) || !child_spawn(&child, &spec, &error) ||
        !child_wait(&child, &bounded, &status, &error)) {
        cli_say("going on without a login to %s: %s", registry, error->message);
        return NULL;
    }
    g_autoptr(GBytes) text = status == 0 ? fs_read_fd(answer, PASSWORD_MAX_BYTES, NULL) : NULL;
    g_autoptr(json_t) found =
        text ? json_loadb(g_bytes_get_data(text, NULL), g_bytes_get_size(text), 0, NULL) : NULL;
    return login_json(registry, json_text(found, "Username"), json_text(found, "Secret"));
}

static json_t *login_from_docker(const Ctx *ctx, const json_t *config, const char *registry)
{
    const char *helper = json_string_value(find_member(json_object_get(config, "credHelpers"), registry))
                             ?: json_text(config, "credsStore");
    json_t *login = *helper && !strchr(helper, '/') ? login_from_helper(ctx, helper, registry) : NULL;
    return login ?: login_from_entry(find_member(json_object_get(config, "auths"), registry), registry);
}

static json_t *login_from_flags(const LoginFlags *flags, const Ctx *ctx, const char *registry, GError **error)
{
    g_autofree char *password = g_malloc0(PASSWORD_MAX_BYTES + 1);
    ssize_t size =
        stream_fill(transfer_source(&(int){ STDIN_FILENO }), ctx, password, PASSWORD_MAX_BYTES, error);
    if (size < 0)
        return NULL;
    while (size > 0 && strchr("\r\n", password[size - 1]))
        password[--size] = '\0';
    json_t *login = size > 0 ? login_json(registry, flags->username, password) : NULL;
    return login ?: fail_null(error, BERTH_ERROR_INVALID, "--password-stdin needs a password, as UTF-8 text");
}

static GPtrArray *registries_of(char *const *references)
{
    GPtrArray *registries = g_ptr_array_new_with_free_func(g_free);
    for (Reference reference; *references; references++)
        if (reference_parse(*references, &reference, NULL) &&
            !g_ptr_array_find_with_equal_func(registries, reference.registry, g_str_equal, NULL))
            g_ptr_array_add(registries, g_strdup(reference.registry));
    return registries;
}

bool logins_apply(const LoginFlags *flags, const Ctx *ctx, char *const *references, json_t *request,
                  GError **error)
{
    g_autoptr(GPtrArray) registries = registries_of(references);
    if (flags->username && !flags->registry && registries->len > 1)
        return fail(
            error, BERTH_ERROR_INVALID,
            "the images come from several registries; say with --registry which one --username is for");
    g_autoptr(json_t) config = registries->len ? read_docker_config() : NULL;
    g_autoptr(json_t) logins = json_array();
    for (guint i = 0; i < registries->len; i++) {
        const char *registry = registries->pdata[i];
        bool is_given =
            flags->username && (!flags->registry || g_ascii_strcasecmp(flags->registry, registry) == 0);
        json_t *login = is_given ? login_from_flags(flags, ctx, registry, error)
                                 : login_from_docker(ctx, config, registry);
        if (login)
            json_array_append_new(logins, login);
        else if (is_given)
            return false;
    }
    return json_object_set(request, "logins", logins) == 0;
}
