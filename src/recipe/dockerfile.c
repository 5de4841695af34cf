#include "recipe/dockerfile.h"

#include "base/lines.h"
#include "recipe/dockerfile_steps.h"

#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static const char *const platform_arguments[] = {
    "TARGETPLATFORM=linux/amd64",
    "TARGETOS=linux",
    "TARGETARCH=amd64",
    "TARGETVARIANT=",
    "BUILDPLATFORM=linux/amd64",
    "BUILDOS=linux",
    "BUILDARCH=amd64",
    "BUILDVARIANT=",
    NULL,
};

/* The encoding of a comment does not matter. */
static bool add_line(GString *text, const char *start, size_t size, unsigned number, GError **error)
{
    g_autofree char *valid = g_utf8_make_valid(start, (gssize)size);
    const char *line = valid + (g_str_has_prefix(valid, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0);
    if (!g_utf8_validate_len(start, size, NULL) && line[strspn(line, " \t")] != '#')
        return fail(error, BERTH_ERROR_INVALID, "line %u is not UTF-8 text: save the file as UTF-8", number);
    g_string_append_c(g_string_append(text, line), '\n');
    return true;
}

char *dockerfile_decode(GBytes *contents, GError **error)
{
    if (g_bytes_get_size(contents) > DOCKERFILE_MAX_BYTES)
        return fail_null(error, BERTH_ERROR_TOO_LARGE, "a Dockerfile can have at most %lu bytes",
                         DOCKERFILE_MAX_BYTES);
    g_autoptr(GBytes) narrow = lines_from_utf16(contents, error);
    if (!narrow)
        return NULL;
    size_t size;
    const char *data = g_bytes_get_data(narrow, &size);
    g_autoptr(GString) text = g_string_new(NULL);
    unsigned number = 1;
    for (size_t start = 0, end = 0; start < size; start = ++end) {
        while (end < size && data[end] != '\n' && data[end] != '\r')
            end++;
        if (!add_line(text, data + start, end - start, number++, error))
            return NULL;
        end += end + 1 < size && data[end] == '\r' && data[end + 1] == '\n';
    }
    return g_string_free(g_steal_pointer(&text), FALSE);
}

typedef struct {
    Compiler compiler;
    GPtrArray *instructions;
    guint starts[RECIPE_STAGES_MAX + 1]; /* of each stage among the instructions, and the end of the last */
} File;

static void file_clear(File *file)
{
    g_clear_pointer(&file->compiler.recipe, recipe_free);
    scope_clear(&file->compiler.globals);
    g_ptr_array_unref(file->compiler.names);
    g_clear_pointer(&file->instructions, g_ptr_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(File, file_clear)

static bool begin_stage(File *file, guint index, GError **error)
{
    const Instruction *from = file->instructions->pdata[index];
    GPtrArray *names = file->compiler.names;
    g_autofree char *name = instruction_stage_name(from, file->compiler.recipe->escape);
    if (names->len == RECIPE_STAGES_MAX)
        return fail(error, BERTH_ERROR_TOO_LARGE, "line %u: there are more than %d stages", from->line,
                    RECIPE_STAGES_MAX);
    if (*name && g_ptr_array_find_with_equal_func(names, name, g_str_equal, NULL))
        return fail(error, BERTH_ERROR_INVALID, "line %u: there is already a stage named %.100s", from->line,
                    name);
    file->starts[names->len] = index;
    g_ptr_array_add(names, g_steal_pointer(&name));
    return true;
}

static bool take_global(Compiler *compiler, const Instruction *instruction, GError **error)
{
    if (!g_str_equal(instruction->keyword, "ARG"))
        return fail(error, BERTH_ERROR_INVALID, "line %u: only ARG can come before the first FROM, not %s",
                    instruction->line, instruction->keyword);
    GPtrArray *steps = compiler->recipe->steps;
    if (!instruction_compile(instruction, compiler, error))
        return false;
    bool assigned = step_assign(steps->pdata[0], &compiler->globals, NULL, error);
    g_ptr_array_set_size(steps, 0);
    return assigned || fail_prefix(error, "line %u", instruction->line);
}

static bool find_stages(File *file, GError **error)
{
    const GPtrArray *names = file->compiler.names;
    for (guint i = 0; i < file->instructions->len; i++) {
        const Instruction *instruction = file->instructions->pdata[i];
        if (!instruction_check_known(instruction, error))
            return false;
        if (g_str_equal(instruction->keyword, "FROM")
                ? !begin_stage(file, i, error)
                : names->len == 0 && !take_global(&file->compiler, instruction, error))
            return false;
    }
    file->starts[names->len] = file->instructions->len;
    return names->len > 0 || fail(error, BERTH_ERROR_INVALID, "the Dockerfile has no FROM");
}

static bool find_target(GPtrArray *names, const char *target, unsigned *stage, GError **error)
{
    *stage = names->len - 1;
    g_autofree char *lower = target && *target ? g_ascii_strdown(target, -1) : NULL;
    return !lower || g_ptr_array_find_with_equal_func(names, lower, g_str_equal, stage) ||
           fail_field(error, BERTH_ERROR_INVALID, "target", "the Dockerfile has no stage named %.100s",
                      target);
}

static int compare_lines(const void *a, const void *b)
{
    unsigned first = (*(Step *const *)a)->line, second = (*(Step *const *)b)->line;
    return (first > second) - (first < second);
}

/* From the target backwards, so that a stage which nothing needs cannot stop the build. */
static bool compile_stages(File *file, unsigned target, GError **error)
{
    Compiler *compiler = &file->compiler;
    GPtrArray *steps = compiler->recipe->steps;
    bool needed[RECIPE_STAGES_MAX] = { false };
    needed[target] = true;
    for (unsigned stage = target + 1; stage-- > 0;) {
        compiler->stage = stage;
        for (guint i = file->starts[stage]; needed[stage] && i < file->starts[stage + 1]; i++) {
            if (!instruction_compile(file->instructions->pdata[i], compiler, error))
                return false;
            const Source *source = &((const Step *)steps->pdata[steps->len - 1])->source;
            if (source->kind == SOURCE_STAGE)
                needed[source->stage] = true;
        }
    }
    g_ptr_array_sort(steps, compare_lines);
    return true;
}

Recipe *dockerfile_compile(GBytes *contents, const DockerfileOptions *options, GError **error)
{
    g_autofree char *text = dockerfile_decode(contents, error);
    if (!text)
        return NULL;
    g_auto(File) file = { .compiler = {
                              .recipe = recipe_new(),
                              .arguments = options->arguments,
                              .globals.variables = g_strdupv((char **)platform_arguments),
                              .names = g_ptr_array_new_with_free_func(g_free),
                          } };
    Compiler *compiler = &file.compiler;
    if (!(file.instructions = instructions_read(text, &compiler->recipe->escape, error)))
        return NULL;
    compiler->globals.escape = compiler->recipe->escape;
    unsigned target;
    bool compiled = find_stages(&file, error) &&
                    find_target(compiler->names, options->target, &target, error) &&
                    compile_stages(&file, target, error);
    return compiled ? g_steal_pointer(&compiler->recipe) : NULL;
}
