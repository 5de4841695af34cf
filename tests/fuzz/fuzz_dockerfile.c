/* A recipe that compiles must keep the promises that the build engine relies on. */
#include "fuzz.h"
#include "recipe/dockerfile.h"
#include "recipe/ignore.h"

static void check_steps(const Recipe *recipe)
{
    bool begun[RECIPE_STAGES_MAX] = { false };
    g_auto(Scope) scope = { .escape = recipe->escape };
    for (guint i = 0; i < recipe->steps->len; i++) {
        const Step *step = recipe->steps->pdata[i];
        g_assert(i > 0 || step->kind == STEP_FROM);
        g_assert(step->source.kind != SOURCE_STAGE || begun[step->source.stage]);
        if (step->kind == STEP_FROM)
            begun[step->stage] = true;
        if (step->kind == STEP_ENV || step->kind == STEP_ARG) {
            g_assert(step->words->len % 2 == 0);
            step_assign(step, &scope, NULL, NULL);
        } else if (step->kind >= STEP_COPY) {
            g_assert(step->words->len > (step->kind == STEP_COPY && step->source.kind != SOURCE_NONE));
            g_strfreev(step_expand(step, &scope, NULL));
        }
        for (guint j = 0; j < step->documents->len; j++)
            g_free(word_expand_document(&scope, ((const Document *)step->documents->pdata[j])->text, NULL));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(GBytes) contents = g_bytes_new(data, size);
    g_autoptr(Recipe) recipe = dockerfile_compile(contents, &(DockerfileOptions){ 0 }, NULL);
    if (recipe)
        check_steps(recipe);
    g_autoptr(Ignore) ignore = ignore_parse(contents, NULL);
    if (ignore)
        ignore_excludes(ignore, "a/b.c");

    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    g_autofree char *quoted = word_quote(text, '\\', false);
    g_autofree char *unquoted = word_expand(&(Scope){ .escape = '\\' }, quoted, NULL);
    g_assert(size > WORD_MAX_BYTES || g_strcmp0(unquoted, text) == 0);
    return 0;
}
