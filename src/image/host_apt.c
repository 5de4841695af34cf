#include "image/host_apt.h"

#include "base/fs.h"
#include "base/io.h"
#include "base/spawn.h"

#include <string.h>

#define FALLBACK_SUITE "bookworm"
#define MIRROR_LIST_SCHEME "mirror+file:"
#define MIRROR_LIST_MAX_BYTES MIB

static bool host_is_debian(void)
{
    g_autofree char *id = g_get_os_info(G_OS_INFO_KEY_ID);
    return g_strcmp0(id, "debian") == 0;
}

char *host_apt_default_suite(void)
{
    char *suite = host_is_debian() ? g_get_os_info(G_OS_INFO_KEY_VERSION_CODENAME) : NULL;
    return suite ? suite : g_strdup(FALLBACK_SUITE);
}

static bool is_http(const char *uri)
{
    return g_str_has_prefix(uri, "http://") || g_str_has_prefix(uri, "https://");
}

/* Debian's cloud images name a file that lists their mirrors. */
static char *first_listed_mirror(const char *list_path)
{
    g_autofree char *path = g_canonicalize_filename(list_path, "/");
    g_autoptr(GBytes) list = fs_read(path, MIRROR_LIST_MAX_BYTES, NULL);
    g_auto(GStrv) lines = g_strsplit(list ? g_bytes_get_data(list, NULL) : "", "\n", -1);
    for (char **line = lines; *line; line++)
        if (is_http(*line))
            return g_strndup(*line, strcspn(*line, " \t"));
    return NULL;
}

static char *resolve_mirror(const char *uri)
{
    if (g_str_has_prefix(uri, MIRROR_LIST_SCHEME))
        return first_listed_mirror(uri + strlen(MIRROR_LIST_SCHEME));
    return is_http(uri) ? g_strdup(uri) : NULL;
}

static char *find_mirror(char **targets, const char *suite)
{
    for (char **target = targets; *target; target++) {
        g_auto(GStrv) fields = g_strsplit(*target, " ", 3);
        if (g_strv_length(fields) < 3 || !g_str_equal(fields[1], suite) || !g_str_equal(fields[2], "Debian"))
            continue;
        char *mirror = resolve_mirror(fields[0]);
        if (mirror)
            return mirror;
    }
    return NULL;
}

char *apt_sources_select(const char *targets, const char *suite)
{
    static const char *const endings[] = { "", "-updates", "-security" };
    g_auto(GStrv) lines = g_strsplit(targets, "\n", -1);
    GString *sources = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(endings); i++) {
        g_autofree char *name = g_strconcat(suite, endings[i], NULL);
        g_autofree char *mirror = find_mirror(lines, name);
        if (mirror)
            g_string_append_printf(sources, "deb %s %s main\n", mirror, name);
        else if (i == 0)
            break;
    }
    return g_string_free(sources, FALSE);
}

/* Only a fetched Release file tells Debian's archive from another that uses the same suite names. */
static char *list_targets(const Ctx *ctx, const char *option, GError **error)
{
    const char *argv[] = { "apt-get",
                           "indextargets",
                           "--format=$(REPO_URI) $(CODENAME) $(ORIGIN)",
                           "Identifier: Packages",
                           "Component: main",
                           option,
                           NULL };
    return program_output(ctx, argv, error);
}

static char *fetch_targets(const Ctx *ctx, const char *lists_dir, GError **error)
{
    g_autofree char *option = g_strconcat("-oDir::State::Lists=", lists_dir, NULL);
    const char *argv[] = { "apt-get", "update", "-oDir::Cache=", option, NULL };
    if (!fs_make_dirs(lists_dir, error))
        return NULL;
    g_autofree char *output = program_output(ctx, argv, error);
    return output ? list_targets(ctx, option, error) : NULL;
}

char *host_apt_sources(const Ctx *ctx, const char *suite, const char *scratch_dir, GError **error)
{
    if (!host_is_debian())
        return g_strdup("");
    g_autofree char *targets = list_targets(ctx, NULL, error);
    if (targets && !*targets && scratch_dir) {
        g_free(targets);
        targets = fetch_targets(ctx, scratch_dir, error);
    }
    return targets ? apt_sources_select(targets, suite) : NULL;
}

char *host_apt_settings(const Ctx *ctx, GError **error)
{
    const char *argv[] = { "apt-config",
                           "dump",
                           "--no-empty",
                           "Acquire::http",
                           "Acquire::https",
                           "Acquire::ForceIPv4",
                           "Acquire::ForceIPv6",
                           "Acquire::Retries",
                           "Acquire::Check-Date",
                           "Acquire::Check-Valid-Until",
                           "Acquire::Max-FutureTime",
                           NULL };
    g_autofree char *settings = program_output(ctx, argv, error);
    if (!settings)
        return NULL;
    return g_strconcat(settings, "Dir::Etc::netrc \"/etc/apt/auth.conf\";\n",
                       "Dir::Etc::netrcparts \"/etc/apt/auth.conf.d\";\n", NULL);
}
