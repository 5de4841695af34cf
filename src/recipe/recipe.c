#include "recipe/recipe.h"

#include <string.h>

#define TEXT_MAX_CHARACTERS 200

void document_free(Document *document)
{
    g_free(document->name);
    g_free(document->text);
    g_free(document);
}

static void step_free(void *data)
{
    Step *step = data;
    g_free(step->text);
    g_ptr_array_unref(step->words);
    g_ptr_array_unref(step->documents);
    g_free(step->source.name);
    g_free(step->user);
    g_free(step->mode);
    g_free(step);
}

Recipe *recipe_new(void)
{
    Recipe *recipe = g_new(Recipe, 1);
    *recipe = (Recipe){ g_ptr_array_new_with_free_func(step_free), '\\' };
    return recipe;
}

void recipe_free(Recipe *recipe)
{
    g_ptr_array_unref(recipe->steps);
    g_free(recipe);
}

static char *shorten(const char *text)
{
    GString *line = g_string_new(NULL);
    for (unsigned count = 0; *text && count < TEXT_MAX_CHARACTERS; count++) {
        size_t spaces = strspn(text, " \t\r\n");
        const char *next = spaces ? text + spaces : g_utf8_find_next_char(text, NULL);
        g_string_append_len(line, spaces ? " " : text, spaces ? 1 : next - text);
        text = next;
    }
    return g_string_free(g_string_append(line, *text ? "..." : ""), FALSE);
}

Step *recipe_add(Recipe *recipe, StepKind kind, const char *text)
{
    Step *step = g_new(Step, 1);
    *step = (Step){
        .kind = kind,
        .text = shorten(text),
        .words = g_ptr_array_new_null_terminated(1, g_free, TRUE),
        .documents = g_ptr_array_new_with_free_func((GDestroyNotify)document_free),
    };
    g_ptr_array_add(recipe->steps, step);
    return step;
}

void step_add_literal(Step *step, char escape, const char *text)
{
    g_ptr_array_add(step->words, step->kind >= STEP_COPY ? word_quote(text, escape, false) : g_strdup(text));
}

void step_add_document(Step *step, const char *name, const char *text, bool expands)
{
    Document *document = g_new(Document, 1);
    *document = (Document){ g_strdup(name), g_strdup(text), expands };
    g_ptr_array_add(step->documents, document);
}

char **step_expand(const Step *step, Scope *scope, GError **error)
{
    g_auto(GStrv) words = g_new0(char *, step->words->len + 1);
    size_t total = 0;
    for (guint i = 0; i < step->words->len; i++) {
        if (!(words[i] = word_expand(scope, step->words->pdata[i], error)))
            return NULL;
        if ((total += strlen(words[i])) > WORD_MAX_BYTES)
            return fail_null(error, BERTH_ERROR_TOO_LARGE, "the step expands to more than %lu bytes",
                             WORD_MAX_BYTES);
    }
    return g_steal_pointer(&words);
}

static bool check_variables(char *const *variables, GError **error)
{
    size_t total = 0;
    for (; *variables; variables++)
        total += strlen(*variables) + 1;
    return total <= RECIPE_VARIABLES_MAX_BYTES ||
           fail(error, BERTH_ERROR_TOO_LARGE, "the variables can take at most %lu bytes",
                RECIPE_VARIABLES_MAX_BYTES);
}

/* All are expanded before any is set, so that `ENV a=1 b=$a` sees the earlier a. */
bool step_assign(const Step *step, Scope *scope, char ***exported, GError **error)
{
    g_auto(GStrv) words = step_expand(step, scope, error);
    for (char **pair = words; pair && *pair; pair += 2) {
        if (!*pair[0] || strchr(pair[0], '='))
            return fail(error, BERTH_ERROR_INVALID, "\"%.100s\" cannot name a variable", pair[0]);
        scope->variables = g_environ_setenv(scope->variables, pair[0], pair[1], TRUE);
        if (exported)
            *exported = g_environ_setenv(*exported, pair[0], pair[1], TRUE);
        if (!check_variables(scope->variables, error))
            return false;
    }
    return words != NULL;
}
