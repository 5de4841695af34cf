#include "image/host_mirrors.h"

#include "base/cleanup.h"
#include "base/fs.h"
#include "base/lines.h"
#include "base/log.h"
#include "base/parallel.h"
#include "base/spawn.h"
#include "image/host_apt.h"

#include <string.h>

#define NPM_VARIABLE "npm_config_"
#define SPACES " \t\r\n"

/* The tools also heed what lies in the working directory, which may be a project that nobody trusts. */
#define FROM_ROOT "env", "-C", "/"

static const char pip_script[] =
    "import json\n"
    "from pip._internal.commands import create_command\n"
    "from pip._internal.models.index import PyPI\n"
    "options = create_command('install').parse_args([])[0]\n"
    "print(json.dumps({'index': options.index_url, 'extra': ' '.join(options.extra_index_urls),\n"
    "                  'default': PyPI.simple_url, 'files': 'https://' + PyPI.file_storage_domain}))\n";

typedef struct {
    const Ctx *ctx;
    const ImageSettings *settings;
    const SystemImages *images;
} Search;

static void mirror_free(void *data)
{
    Mirror *mirror = data;
    g_free(mirror->url);
    g_free(mirror->host);
    g_free(mirror->scope);
    wipe_and_free(mirror->login);
    g_free(mirror);
}

static void set_password(Mirror *mirror, const char *user, const char *password)
{
    mirror->scheme = "Basic";
    mirror->login = g_strconcat(user ?: "", ":", password, NULL);
}

/* NULL for what a guest could not use, such as a directory. */
static Mirror *add_mirror(GPtrArray *mirrors, MirrorKind kind, const char *url, bool configured)
{
    g_autoptr(GUri) uri =
        url ? g_uri_parse(url, G_URI_FLAGS_HAS_PASSWORD | G_URI_FLAGS_ENCODED_PATH, NULL) : NULL;
    bool secure = uri && g_str_equal(g_uri_get_scheme(uri), "https");
    if (!uri || !g_uri_get_host(uri) || (!secure && !g_str_equal(g_uri_get_scheme(uri), "http")))
        return NULL;
    int port = g_uri_get_port(uri);
    Mirror *mirror = g_new(Mirror, 1);
    *mirror = (Mirror){
        .kind = kind,
        .url = g_uri_join(G_URI_FLAGS_ENCODED_PATH, g_uri_get_scheme(uri), NULL, g_uri_get_host(uri), port,
                          g_uri_get_path(uri), NULL, NULL),
        .host = g_ascii_strdown(g_uri_get_host(uri), -1),
        .port = (uint16_t)(port > 0 ? port
                           : secure ? 443
                                    : 80),
        .secure = secure,
        .configured = configured,
    };
    if (g_uri_get_user(uri))
        set_password(mirror, g_uri_get_user(uri), g_uri_get_password(uri));
    g_ptr_array_add(mirrors, mirror);
    return mirror;
}

static GStrv split_words(const char *text)
{
    g_auto(GStrv) parts = g_strsplit_set(text ?: "", SPACES, -1);
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    for (char **part = parts; *part; part++)
        if (**part)
            g_strv_builder_add(words, *part);
    return g_strv_builder_end(words);
}

static void add_each_url(GPtrArray *mirrors, MirrorKind kind, const char *text)
{
    g_auto(GStrv) words = split_words(text);
    for (char **word = words; *word; word++)
        add_mirror(mirrors, kind, *word, true);
}

/* A machine is a host, to which apt lets one add a scheme, a port and a path. */
static bool machine_is(const char *machine, const Mirror *mirror)
{
    const char *start = strstr(machine, "://") ? strstr(machine, "://") + 3 : machine;
    size_t size = strcspn(start, ":/");
    return size == strlen(mirror->host) && g_ascii_strncasecmp(start, mirror->host, size) == 0 &&
           (start[size] != ':' || g_ascii_strtoull(start + size + 1, NULL, 10) == mirror->port);
}

static void log_in_from_netrc(GPtrArray *mirrors, const char *path)
{
    g_autoptr(GBytes) contents = fs_read(path, LINES_FILE_MAX_BYTES, NULL);
    g_auto(GStrv) words = split_words(contents ? g_bytes_get_data(contents, NULL) : NULL);
    const char *machine = NULL, *user = NULL, *password = NULL;
    for (char **word = words; word[0] && word[1]; word++) {
        if (g_str_equal(*word, "machine") || g_str_equal(*word, "default")) {
            machine = g_str_equal(*word, "machine") ? *++word : NULL;
            user = password = NULL;
        } else if (g_str_equal(*word, "login")) {
            user = *++word;
        } else if (g_str_equal(*word, "password")) {
            password = *++word;
        }
        for (guint i = 0; machine && user && password && i < mirrors->len; i++) {
            Mirror *mirror = mirrors->pdata[i];
            if (mirror->configured && !mirror->login && machine_is(machine, mirror))
                set_password(mirror, user, password);
        }
    }
}

static void add_template_sources(const Search *search, GPtrArray *mirrors, const char *path)
{
    g_autofree char *request = g_strconcat("cat ", path, NULL);
    g_autofree char *sources = program_output(
        search->ctx, (const char *[]){ "debugfs", "-R", request, search->images->base_disk_path, NULL },
        NULL);
    add_each_url(mirrors, MIRROR_APT, sources);
}

static void find_apt(const Search *search, GPtrArray *mirrors)
{
    const ImageSettings *settings = search->settings;
    g_autofree char *suite = settings->suite ? g_strdup(settings->suite) : host_apt_default_suite();
    g_autofree char *sources =
        settings->mirror ? g_strdup(settings->mirror) : host_apt_sources(search->ctx, suite, NULL, NULL);
    add_each_url(mirrors, MIRROR_APT, sources);
    if (search->images) {
        add_template_sources(search, mirrors, "/etc/apt/sources.list");
        add_template_sources(search, mirrors, "/etc/apt/sources.list.d/0000sources.list");
    }

    log_in_from_netrc(mirrors, "/etc/apt/auth.conf");
    g_autoptr(GPtrArray) parts = fs_list("/etc/apt/auth.conf.d", NULL);
    for (guint i = 0; parts && i < parts->len; i++) {
        g_autofree char *path = g_build_filename("/etc/apt/auth.conf.d", parts->pdata[i], NULL);
        if (g_str_has_suffix(path, ".conf"))
            log_in_from_netrc(mirrors, path);
    }
}

/* Its complaint is not logged, since that could quote a setting with a password in it. */
static json_t *ask(const Search *search, const char *const *argv)
{
    auto_wiped char *output = program_output(search->ctx, argv, NULL);
    return output ? json_loads(output, 0, NULL) : NULL;
}

static const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static void add_pip_index(GPtrArray *mirrors, MirrorKind kind, const char *url, const json_t *report)
{
    const char *usual = text_of(report, "default");
    bool is_default = url && usual && g_str_has_prefix(url, usual) && strlen(url) <= strlen(usual) + 1;
    add_mirror(mirrors, kind, url, !is_default);
    if (is_default)
        add_mirror(mirrors, MIRROR_PIP_FILES, text_of(report, "files"), false);
}

static void find_pip(const Search *search, GPtrArray *mirrors)
{
    g_autoptr(json_t) report = ask(search, (const char *[]){ FROM_ROOT, "python3", "-c", pip_script, NULL });
    add_pip_index(mirrors, MIRROR_PIP_INDEX, report ? text_of(report, "index") : g_getenv("PIP_INDEX_URL"),
                  report);
    g_auto(GStrv) extras = split_words(report ? text_of(report, "extra") : g_getenv("PIP_EXTRA_INDEX_URL"));
    for (char **extra = extras; *extra; extra++)
        add_pip_index(mirrors, MIRROR_PIP_EXTRA_INDEX, *extra, report);
    if (mirrors->len == 0)
        log_warning(
            "the profile `packages` has nothing for pip: install pip on this host, or set PIP_INDEX_URL");

    g_autofree char *usual = g_build_filename(g_get_home_dir(), ".netrc", NULL);
    log_in_from_netrc(mirrors, g_getenv("NETRC") ?: usual);
}

/* npm fills in each ${NAME} from the environment. */
static char *expand_variables(const char *text)
{
    GString *expanded = g_string_new(NULL);
    for (const char *start, *end; (start = strstr(text, "${")) && (end = strchr(start, '}'));
         text = end + 1) {
        g_autofree char *name = g_strndup(start + 2, (size_t)(end - start - 2));
        g_string_append(g_string_append_len(expanded, text, start - text), g_getenv(name) ?: "");
    }
    return g_string_free(g_string_append(expanded, text), FALSE);
}

static void read_npmrc(GHashTable *settings, const char *path)
{
    g_autoptr(GPtrArray) lines = lines_read(path, NULL);
    for (guint i = 0; lines && i < lines->len; i++) {
        g_autofree char *name = NULL;
        auto_wiped char *value = NULL;
        if (line_split(((const Line *)lines->pdata[i])->text, &name, &value, NULL) && value)
            g_hash_table_replace(settings, g_steal_pointer(&name), expand_variables(value));
    }
}

/* npm itself will not show a password or a token. */
static GHashTable *read_npm_settings(const json_t *report)
{
    GHashTable *settings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, wipe_and_free);
    g_autofree char *usual = g_build_filename(g_get_home_dir(), ".npmrc", NULL);
    read_npmrc(settings, text_of(report, "globalconfig") ?: "/etc/npmrc");
    read_npmrc(settings, text_of(report, "userconfig") ?: usual);
    g_auto(GStrv) names = g_listenv();
    for (char **name = names; *name; name++) {
        if (g_ascii_strncasecmp(*name, NPM_VARIABLE, strlen(NPM_VARIABLE)) != 0 || !*g_getenv(*name))
            continue;
        const char *key = *name + strlen(NPM_VARIABLE);
        g_hash_table_replace(settings, *key == '/' ? g_strdup(key) : g_ascii_strdown(key, -1),
                             g_strdup(g_getenv(*name)));
    }
    return settings;
}

static const char *npm_setting(GHashTable *settings, const char *place, const char *name)
{
    g_autofree char *with_slash = g_strconcat(place, "/:", name, NULL);
    g_autofree char *without = g_strconcat(place, ":", name, NULL);
    return g_hash_table_lookup(settings, with_slash) ?: g_hash_table_lookup(settings, without);
}

static char *base64_text(const char *encoded)
{
    gsize size;
    g_autofree guchar *decoded = g_base64_decode(encoded, &size);
    return g_strndup(size ? (const char *)decoded : "", size);
}

/* Its logins are keyed by the registry's URL without the scheme, or by any place above that. */
static void log_in_from_npmrc(Mirror *mirror, GHashTable *settings)
{
    g_autofree char *place = g_strdup(strstr(mirror->url, "//"));
    while (!mirror->login) {
        const char *token = npm_setting(settings, place, "_authToken");
        const char *pair = npm_setting(settings, place, "_auth");
        const char *password = npm_setting(settings, place, "_password");
        if (token || pair) {
            mirror->scheme = token ? "Bearer" : "Basic";
            mirror->login = token ? g_strdup(token) : base64_text(pair);
        } else if (password) {
            auto_wiped char *plain = base64_text(password);
            set_password(mirror, npm_setting(settings, place, "username"), plain);
        }
        char *slash = strrchr(place + 2, '/');
        if (!slash)
            break;
        *slash = '\0';
    }
}

static void find_npm(const Search *search, GPtrArray *mirrors)
{
    g_autoptr(json_t) report =
        ask(search, (const char *[]){ FROM_ROOT, "npm", "config", "list", "--json", NULL });
    g_autoptr(GHashTable) settings = read_npm_settings(report);
    const char *registry = g_hash_table_lookup(settings, "registry");
    if (!add_mirror(mirrors, MIRROR_NPM, registry ?: text_of(report, "registry"), registry != NULL))
        log_warning("the profile `packages` has nothing for npm: install npm on this host, or set "
                    "NPM_CONFIG_REGISTRY");

    GHashTableIter each;
    g_hash_table_iter_init(&each, settings);
    for (void *key, *url; g_hash_table_iter_next(&each, &key, &url);) {
        bool is_scope = *(const char *)key == '@' && g_str_has_suffix(key, ":registry");
        Mirror *mirror = is_scope ? add_mirror(mirrors, MIRROR_NPM, url, true) : NULL;
        if (mirror)
            mirror->scope = g_strndup(key, strcspn(key, ":"));
    }
    /* A login at the public registry is a person's account, which no sandbox needs to install with. */
    g_autoptr(json_t) defaults = NULL;
    for (guint i = 0; i < mirrors->len; i++) {
        Mirror *mirror = mirrors->pdata[i];
        if (mirror->configured && !defaults)
            defaults = ask(search, (const char *[]){ FROM_ROOT, "-u", "npm_config_registry", "-u",
                                                     "NPM_CONFIG_REGISTRY", "npm", "config", "list", "--json",
                                                     "--userconfig=/nonexistent/user",
                                                     "--globalconfig=/nonexistent/global", NULL });
        const char *usual = text_of(defaults, "registry");
        if (usual && machine_is(usual, mirror) && !mirror->login)
            mirror->configured = false;
        if (mirror->configured)
            log_in_from_npmrc(mirror, settings);
    }
}

static void (*const finders[])(const Search *, GPtrArray *) = { find_apt, find_pip, find_npm };

typedef struct {
    Search search;
    GPtrArray *found[G_N_ELEMENTS(finders)];
} Searches;

static void run_finder(void *data, size_t index)
{
    Searches *searches = data;
    searches->found[index] = g_ptr_array_new_with_free_func(mirror_free);
    finders[index](&searches->search, searches->found[index]);
}

GPtrArray *host_mirrors_find(const Ctx *ctx, const ImageSettings *settings, const SystemImages *images)
{
    Searches searches = { { ctx, settings, images } };
    parallel_for(G_N_ELEMENTS(finders), 1, run_finder, &searches);
    for (size_t i = 1; i < G_N_ELEMENTS(finders); i++)
        g_ptr_array_extend_and_steal(searches.found[0], searches.found[i]);
    return searches.found[0];
}
