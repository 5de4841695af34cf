#include "api/native/build_fields.h"

#include "api/native/network_policy.h"
#include "recipe/dockerfile.h"

#include <string.h>

#define LOGINS_MAX 32

char **field_strings(const json_t *body, const char *path, GError **error)
{
    json_t *array = NULL;
    if (!field_array(body, path, &array, error))
        return NULL;
    g_auto(GStrv) strings = g_new0(char *, json_array_size(array) + 1);
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (!value_check_string(json_array_get(array, i), path, error))
            return NULL;
        strings[i] = g_strdup(json_string_value(json_array_get(array, i)));
    }
    return g_steal_pointer(&strings);
}

static bool is_given(const json_t *body, const char *path)
{
    const json_t *value = field_find(body, path);
    return value && !json_is_null(value);
}

static bool require_string(const json_t *body, const char *path, const char **value, GError **error)
{
    return field_require(body, path, error) && field_string(body, path, value, error);
}

static Step *add_step(Recipe *recipe, StepKind kind, const char *keyword, char *const *words)
{
    g_autofree char *joined = g_strjoinv(" ", (char **)words);
    g_autofree char *text = g_strconcat(keyword, " ", joined, NULL);
    Step *step = recipe_add(recipe, kind, text);
    for (; *words; words++)
        step_add_literal(step, recipe->escape, *words);
    return step;
}

/* A string is for the shell, and an array is a program and its arguments. */
static Step *add_command(Recipe *recipe, StepKind kind, const char *keyword, const json_t *body,
                         const char *path, GError **error)
{
    if (!json_is_string(field_find(body, path))) {
        g_auto(GStrv) argv = field_strings(body, path, error);
        return argv ? add_step(recipe, kind, keyword, argv) : NULL;
    }
    const char *command = NULL;
    if (!field_string(body, path, &command, error))
        return NULL;
    Step *step = add_step(recipe, kind, keyword, (char *[]){ *command ? (char *)command : NULL, NULL });
    step->in_shell = *command;
    return step;
}

static Step *read_run(Recipe *recipe, const json_t *object, GError **error)
{
    const char *user = NULL;
    Step *step = field_string(object, "user", &user, error)
                     ? add_command(recipe, STEP_RUN, "RUN", object, "command", error)
                     : NULL;
    if (step && step->words->len == 0)
        return fail_null(error, BERTH_ERROR_INVALID, "command must not be empty");
    if (step)
        step->user = g_strdup(user);
    return step;
}

static Step *read_copy(Recipe *recipe, const json_t *object, GError **error)
{
    const char *upload = NULL, *source = NULL, *destination = NULL, *owner = NULL, *mode = NULL;
    if (!require_string(object, "upload", &upload, error) ||
        !require_string(object, "source", &source, error) ||
        !require_string(object, "destination", &destination, error) ||
        !field_string(object, "owner", &owner, error) || !field_string(object, "mode", &mode, error))
        return NULL;
    Step *step = add_step(recipe, STEP_COPY, "COPY", (char *[]){ (char *)source, (char *)destination, NULL });
    step->source = (Source){ SOURCE_UPLOAD, g_strdup(upload) };
    step->user = owner ? word_quote(owner, recipe->escape, false) : g_strdup("");
    step->mode = mode ? word_quote(mode, recipe->escape, false) : NULL;
    return step;
}

static Step *read_env(Recipe *recipe, const json_t *object, GError **error)
{
    json_t *env = NULL, *value;
    if (!field_require(object, "env", error) || !field_string_map(object, "env", &env, error))
        return NULL;
    g_autoptr(GString) text = g_string_new("ENV");
    const char *name;
    json_object_foreach (env, name, value)
        g_string_append_printf(text, " %s=%s", name, json_string_value(value));
    Step *step = recipe_add(recipe, STEP_ENV, text->str);
    json_object_foreach (env, name, value) {
        step_add_literal(step, recipe->escape, name);
        g_ptr_array_add(step->words, word_quote(json_string_value(value), recipe->escape, true));
    }
    return step;
}

static Step *read_workdir(Recipe *recipe, const json_t *object, GError **error)
{
    const char *path = NULL;
    return require_string(object, "path", &path, error)
               ? add_step(recipe, STEP_WORKDIR, "WORKDIR", (char *[]){ (char *)path, NULL })
               : NULL;
}

static Step *read_user(Recipe *recipe, const json_t *object, GError **error)
{
    const char *user = NULL;
    if (!require_string(object, "user", &user, error))
        return NULL;
    Step *step = add_step(recipe, STEP_USER, "USER", (char *[]){ (char *)user, NULL });
    return field_bool(object, "create", &step->creates, error) ? step : NULL;
}

static bool read_step(Recipe *recipe, const json_t *object, GError **error)
{
    static const char *const types[] = { "run", "copy", "env", "workdir", "user", NULL };
    static Step *(*const readers[])(Recipe *, const json_t *, GError **) = { read_run, read_copy, read_env,
                                                                             read_workdir, read_user };
    int type = 0;
    if (!json_is_object(object))
        return value_fail_type(object, "a step", "an object", error);
    Step *step = field_require(object, "type", error) && field_choice(object, "type", types, &type, error)
                     ? readers[type](recipe, object, error)
                     : NULL;
    return step && field_bool(object, "force", &step->force, error);
}

static bool read_from(Recipe *recipe, const json_t *body, GError **error)
{
    static const struct {
        const char *path;
        SourceKind kind;
    } sources[] = { { "from.image", SOURCE_IMAGE },
                    { "from.template", SOURCE_TEMPLATE },
                    { "from.snapshot", SOURCE_SNAPSHOT },
                    { "from.upload", SOURCE_UPLOAD } };
    for (size_t i = 0; i < G_N_ELEMENTS(sources); i++) {
        const char *name = NULL;
        if (!field_string(body, sources[i].path, &name, error))
            return false;
        if (name)
            add_step(recipe, STEP_FROM, "FROM", (char *[]){ (char *)name, NULL })->source =
                (Source){ sources[i].kind, g_strdup(name) };
    }
    return recipe->steps->len == 1 ||
           fail_field(error, BERTH_ERROR_INVALID, "from",
                      "give a dockerfile, or \"from\" with one of image, template, snapshot and upload");
}

static Recipe *read_steps(const json_t *body, GError **error)
{
    g_autoptr(Recipe) recipe = recipe_new();
    json_t *steps = NULL;
    if (!read_from(recipe, body, error) || !field_array(body, "steps", &steps, error))
        return NULL;
    for (size_t i = 0; i < json_array_size(steps); i++) {
        g_autoptr(GError) cause = NULL;
        if (!read_step(recipe, json_array_get(steps, i), &cause)) {
            g_autofree char *field = g_strdup_printf("steps[%zu]", i);
            fail_field(error, error_code(cause), field, "%s: %s", field, cause->message);
            return NULL;
        }
    }
    return g_steal_pointer(&recipe);
}

static bool name_uploads(Recipe *recipe, const json_t *body, GError **error)
{
    const char *context = NULL;
    json_t *by_line = NULL;
    if (!field_string(body, "context", &context, error) ||
        !field_string_map(body, "line_contexts", &by_line, error))
        return false;
    for (guint i = 0; i < recipe->steps->len; i++) {
        Step *step = recipe->steps->pdata[i];
        g_autofree char *line = g_strdup_printf("%u", step->line);
        if (step->source.kind == SOURCE_UPLOAD &&
            !(step->source.name = g_strdup(json_string_value(json_object_get(by_line, line)) ?: context)))
            return fail_field(error, BERTH_ERROR_INVALID, "context",
                              "line %s copies files: upload a tar of them, and give its hash as context",
                              line);
    }
    return true;
}

static Recipe *read_dockerfile(const json_t *body, GError **error)
{
    if (is_given(body, "from") || is_given(body, "steps")) {
        fail_field(error, BERTH_ERROR_INVALID, "dockerfile",
                   "give a dockerfile, or \"from\" and steps, not both");
        return NULL;
    }
    const char *text = NULL, *target = NULL, *name;
    json_t *given = NULL, *value;
    if (!field_string(body, "dockerfile", &text, error) || !field_string(body, "target", &target, error) ||
        !field_string_map(body, "args", &given, error))
        return NULL;
    if (json_object_size(given) > RECIPE_STEPS_MAX) {
        fail_field(error, BERTH_ERROR_INVALID, "args", "args can have at most %d members", RECIPE_STEPS_MAX);
        return NULL;
    }
    g_autoptr(GPtrArray) arguments = g_ptr_array_new_null_terminated(1, g_free, TRUE);
    json_object_foreach (given, name, value)
        g_ptr_array_add(arguments, g_strconcat(name, "=", json_string_value(value), NULL));

    g_autoptr(GBytes) contents = g_bytes_new_static(text, strlen(text));
    g_autoptr(GError) cause = NULL;
    g_autoptr(Recipe) recipe =
        dockerfile_compile(contents, &(DockerfileOptions){ (char **)arguments->pdata, target }, &cause);
    if (!recipe)
        fail_field(error, BERTH_ERROR_INVALID, error_field(cause) ?: "dockerfile", "%s", cause->message);
    return recipe && name_uploads(recipe, body, error) ? g_steal_pointer(&recipe) : NULL;
}

static bool read_logins(const json_t *body, BuildPlan *plan, GError **error)
{
    json_t *logins = NULL;
    if (!field_array(body, "logins", &logins, error))
        return false;
    if (json_array_size(logins) > LOGINS_MAX)
        return fail_field(error, BERTH_ERROR_INVALID, "logins", "a build can have at most %d logins",
                          LOGINS_MAX);
    for (size_t i = 0; i < json_array_size(logins); i++) {
        const json_t *login = json_array_get(logins, i);
        const char *registry = NULL, *username = NULL, *password = NULL;
        if (!require_string(login, "registry", &registry, NULL) ||
            !require_string(login, "username", &username, NULL) ||
            !require_string(login, "password", &password, NULL))
            return fail_field(error, BERTH_ERROR_WRONG_SHAPE, "logins",
                              "each of logins must have the strings registry, username and password");
        build_plan_add_login(plan, registry, username, password);
    }
    return true;
}

BuildPlan *build_plan_read(const json_t *body, GError **error)
{
    g_autoptr(BuildPlan) plan = build_plan_new();
    Recipe *recipe = plan->recipe =
        (is_given(body, "dockerfile") ? read_dockerfile : read_steps)(body, error);
    bool valid = recipe &&
                 (!is_given(body, "start_command") ||
                  add_command(recipe, STEP_START, "START", body, "start_command", error)) &&
                 (!is_given(body, "ready_command") ||
                  add_command(recipe, STEP_READY, "READY", body, "ready_command", error)) &&
                 field_duration(body, "ready_timeout", &plan->ready_timeout_ms, error) &&
                 field_bool(body, "force", &plan->force, error) && read_logins(body, plan, error) &&
                 network_policy_read(body, &plan->policy, error);
    return valid ? g_steal_pointer(&plan) : NULL;
}
