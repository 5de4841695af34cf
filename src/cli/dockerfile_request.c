#include "cli/dockerfile_request.h"

#include "base/fs.h"
#include "cli/context.h"
#include "cli/remote_build.h"
#include "cli/transfer.h"
#include "recipe/dockerfile.h"

void local_dockerfile_free(LocalDockerfile *file)
{
    g_free(file->path);
    g_free(file->directory);
    g_clear_pointer(&file->recipe, recipe_free);
    g_clear_pointer(&file->ignore, ignore_free);
    g_free(file);
}

static char *find_dockerfile(const char *directory, GError **error)
{
    static const char *const names[] = { "Dockerfile", "dockerfile", "Containerfile" };
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autofree char *path = g_build_filename(directory, names[i], NULL);
        if (g_file_test(path, G_FILE_TEST_EXISTS))
            return g_steal_pointer(&path);
    }
    return fail_null(error, BERTH_ERROR_NOT_FOUND, "there is no Dockerfile in %s; name one with -f",
                     directory);
}

static GBytes *read_text(const char *path, const Ctx *ctx, GError **error)
{
    if (!g_str_equal(path, "-"))
        return fs_read(path, DOCKERFILE_MAX_BYTES, error);
    g_autofree char *text = g_malloc(DOCKERFILE_MAX_BYTES + 1);
    ssize_t size =
        stream_fill(transfer_source(&(int){ STDIN_FILENO }), ctx, text, DOCKERFILE_MAX_BYTES + 1, error);
    return size < 0 ? NULL : g_bytes_new(text, (size_t)size);
}

static bool read_ignore(LocalDockerfile *file, GError **error)
{
    g_autofree char *own = g_strconcat(file->path, ".dockerignore", NULL);
    g_autofree char *usual = g_build_filename(file->directory, ".dockerignore", NULL);
    const char *path = g_file_test(own, G_FILE_TEST_EXISTS) ? own : usual;
    if (!g_file_test(path, G_FILE_TEST_EXISTS))
        return true;
    g_autoptr(GBytes) contents = fs_read(path, DOCKERFILE_MAX_BYTES, error);
    return contents && ((file->ignore = ignore_parse(contents, error)) || fail_prefix(error, "%s", path));
}

static Recipe *compile(GBytes *contents, json_t *request, GError **error)
{
    g_auto(GStrv) arguments = NULL;
    const char *name;
    json_t *value;
    json_object_foreach (json_object_get(request, "args"), name, value)
        arguments = g_environ_setenv(arguments, name, json_string_value(value), TRUE);
    g_autofree char *text = dockerfile_decode(contents, error);
    if (!text)
        return NULL;
    json_object_set_new(request, "dockerfile", json_string(text));
    return dockerfile_compile(contents, &(DockerfileOptions){ arguments, json_text(request, "target") },
                              error);
}

LocalDockerfile *local_dockerfile_open(const char *directory, const char *path, const Ctx *ctx,
                                       json_t *request, GError **error)
{
    if (!g_file_test(directory, G_FILE_TEST_IS_DIR))
        return fail_null(error, BERTH_ERROR_NOT_FOUND,
                         "the context %s is not a directory; -f names a Dockerfile, and --image an image",
                         directory);
    g_autoptr(LocalDockerfile) file = g_new0(LocalDockerfile, 1);
    file->directory = g_strdup(directory);
    file->path = path ? g_strdup(path) : find_dockerfile(directory, error);
    g_autoptr(GBytes) contents = file->path ? read_text(file->path, ctx, error) : NULL;
    if (!contents || !read_ignore(file, error))
        return NULL;
    if ((file->recipe = compile(contents, request, error)))
        return g_steal_pointer(&file);
    fail_prefix(error, "%s", file->path);
    return NULL;
}

/* The variables of an image are not known here, so one that the Dockerfile does not set stands for anything.
 */
typedef struct {
    Scope stages[RECIPE_STAGES_MAX];
    Scope *present;
} Scopes;

static void scopes_clear(Scopes *scopes)
{
    for (size_t i = 0; i < RECIPE_STAGES_MAX; i++)
        scope_clear(&scopes->stages[i]);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Scopes, scopes_clear)

static void follow_variables(Scopes *scopes, const Step *step, char escape)
{
    if (step->kind == STEP_FROM) {
        char **inherited =
            step->source.kind == SOURCE_STAGE ? scopes->stages[step->source.stage].variables : NULL;
        scopes->present = &scopes->stages[step->stage];
        *scopes->present = (Scope){ g_strdupv(inherited), escape, "*" };
    } else if (step->kind == STEP_ENV || step->kind == STEP_ARG) {
        step_assign(step, scopes->present, NULL, NULL);
    }
}

static bool upload_for(const LocalDockerfile *file, Remote *remote, const Ctx *ctx, const Step *step,
                       Scope *scope, json_t *by_line, GError **error)
{
    g_auto(GStrv) patterns = g_new0(char *, step->words->len);
    for (guint i = 0; i + 1 < step->words->len; i++)
        if (!(patterns[i] = word_expand(scope, step->words->pdata[i], error)))
            return false;
    g_autofree char *hash =
        context_upload(remote, ctx, &(Context){ file->directory, file->ignore }, patterns, error);
    g_autofree char *line = g_strdup_printf("%u", step->line);
    return hash && json_object_set_new(by_line, line, json_string(hash)) == 0;
}

bool local_dockerfile_send(const LocalDockerfile *file, Remote *remote, const Ctx *ctx,
                           const LoginFlags *login, json_t *request, GError **error)
{
    g_auto(Scopes) scopes = { 0 };
    g_autoptr(GPtrArray) images = g_ptr_array_new_null_terminated(1, NULL, TRUE);
    json_t *by_line = json_object();
    json_object_set_new(request, "line_contexts", by_line);
    for (guint i = 0; i < file->recipe->steps->len; i++) {
        const Step *step = file->recipe->steps->pdata[i];
        follow_variables(&scopes, step, file->recipe->escape);
        if (step->source.kind == SOURCE_NAMED && !remote_template_exists(remote, ctx, step->source.name))
            g_ptr_array_add(images, step->source.name);
        if (step->source.kind == SOURCE_UPLOAD &&
            !upload_for(file, remote, ctx, step, scopes.present, by_line, error))
            return fail_prefix(error, "%s: line %u", file->path, step->line);
    }
    return logins_apply(login, ctx, (char **)images->pdata, request, error);
}
