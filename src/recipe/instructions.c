#include "recipe/instructions.h"

#include "base/cleanup.h"

#include <string.h>

#define BLANKS " \t"
#define INSTRUCTIONS_MAX 10000

typedef struct {
    const char *at;
    unsigned number; /* of the last line taken */
    char escape;
} Lines;

static void instruction_free(Instruction *instruction)
{
    g_free(instruction->keyword);
    g_free(instruction->arguments);
    g_ptr_array_unref(instruction->documents);
    g_string_free(instruction->trailer, TRUE);
    g_free(instruction);
}

static char *take_line(Lines *lines)
{
    if (!*lines->at)
        return NULL;
    size_t size = strcspn(lines->at, "\n");
    char *line = g_strndup(lines->at, size);
    lines->at += size + (lines->at[size] == '\n');
    lines->number++;
    return line;
}

/* Docker passes over comments and blank lines even within an instruction. */
static char *take_code_line(Lines *lines)
{
    for (char *line; (line = take_line(lines)); g_free(line))
        if (!strchr("#", line[strspn(line, BLANKS)]))
            return g_strchomp(line);
    return NULL;
}

static bool read_directives(Lines *lines, GError **error)
{
    static const char *const known[] = { "syntax", "escape", "check", NULL };
    for (Lines ahead = *lines;;) {
        g_autofree char *line = take_line(&ahead);
        char *equals = line && *g_strstrip(line) == '#' ? strchr(line, '=') : NULL;
        if (!equals)
            return true;
        g_autofree char *name = g_strstrip(g_ascii_strdown(line + 1, equals - line - 1));
        const char *value = g_strstrip(equals + 1);
        if (!g_strv_contains(known, name))
            return true;
        if (!g_str_equal(name, "escape"))
            continue;
        if (!g_str_equal(value, "\\") && !g_str_equal(value, "`"))
            return fail(error, BERTH_ERROR_INVALID, "line %u: the escape character must be \\ or `",
                        ahead.number);
        lines->escape = *value;
    }
}

/* Takes the first line. */
static char *join_lines(Lines *lines, char *line)
{
    GString *whole = g_string_new(NULL);
    while (line) {
        size_t size = strlen(line);
        bool continues =
            size > 0 && line[size - 1] == lines->escape && (size == 1 || line[size - 2] != lines->escape);
        g_string_append_len(whole, line, (gssize)(size - continues));
        g_free(line);
        line = continues ? take_code_line(lines) : NULL;
    }
    return g_strstrip(g_string_free(whole, FALSE));
}

/* The document, with no text yet, that the word opens; or NULL. */
static Document *parse_opener(const char *word, bool *strips_tabs)
{
    word += strspn(word, "0123456789");
    if (!g_str_has_prefix(word, "<<"))
        return NULL;
    *strips_tabs = word[2] == '-';
    word += 2 + *strips_tabs;
    size_t size = strlen(word);
    bool quoted = size > 2 && strchr("'\"", *word) && word[size - 1] == *word;
    bool plain = size > 0 && !g_ascii_isdigit(*word) && !strpbrk(word, "<>()'\"$;&|");
    if (!quoted && !plain)
        return NULL;
    bool escaped = *word == '\\';
    Document *document = g_new0(Document, 1);
    document->name = quoted ? g_strndup(word + 1, size - 2) : g_strdup(word + escaped);
    document->expands = !quoted && !escaped;
    return document;
}

bool word_opens_document(const char *word)
{
    Document *document = parse_opener(word, &(bool){ false });
    if (document)
        document_free(document);
    return document != NULL;
}

static bool read_document(Lines *lines, Instruction *instruction, Document *document, bool strips_tabs,
                          GError **error)
{
    g_autoptr(GString) text = g_string_new(NULL);
    for (;;) {
        g_autofree char *line = take_line(lines);
        if (!line)
            return fail(error, BERTH_ERROR_INVALID,
                        "line %u: the here-document never ends; it needs a line that holds only %.100s, with "
                        "no space around it",
                        instruction->line, document->name);
        g_string_append_printf(instruction->trailer, "\n%s", line);
        const char *content = line + (strips_tabs ? strspn(line, "\t") : 0);
        if (g_str_equal(content, document->name))
            break;
        g_string_append_printf(text, "%s\n", content);
    }
    document->text = g_string_free(g_steal_pointer(&text), FALSE);
    return true;
}

/* A shell also takes a space between << and the name. */
static char *next_word_joined(const char **rest, char escape)
{
    g_autofree char *word = word_next(rest, escape);
    if (!word || (!g_str_equal(word, "<<") && !g_str_equal(word, "<<-")))
        return g_steal_pointer(&word);
    g_autofree char *name = word_next(rest, escape);
    return g_strconcat(word, name, NULL);
}

static bool read_documents(Lines *lines, Instruction *instruction, GError **error)
{
    if (!g_strv_contains((const char *[]){ "RUN", "COPY", "ADD", NULL }, instruction->keyword))
        return true;
    for (const char *rest = instruction->arguments; *rest;) {
        g_autofree char *word = next_word_joined(&rest, lines->escape);
        bool strips_tabs = false;
        Document *document = parse_opener(word, &strips_tabs);
        if (!document)
            continue;
        g_ptr_array_add(instruction->documents, document);
        if (!read_document(lines, instruction, document, strips_tabs, error))
            return false;
    }
    return true;
}

GPtrArray *instructions_read(const char *text, char *escape, GError **error)
{
    Lines lines = { text, 0, '\\' };
    if (!read_directives(&lines, error))
        return NULL;
    *escape = lines.escape;
    g_autoptr(GPtrArray) all = g_ptr_array_new_with_free_func((GDestroyNotify)instruction_free);
    for (char *first; (first = take_code_line(&lines));) {
        unsigned number = lines.number;
        g_autofree char *whole = join_lines(&lines, first);
        if (!*whole)
            continue;
        if (all->len == INSTRUCTIONS_MAX)
            return fail_null(error, BERTH_ERROR_TOO_LARGE, "line %u: there are more than %d instructions",
                             number, INSTRUCTIONS_MAX);
        size_t size = strcspn(whole, BLANKS);
        Instruction *instruction = g_new(Instruction, 1);
        *instruction = (Instruction){
            .line = number,
            .keyword = g_ascii_strup(whole, (gssize)size),
            .arguments = g_strdup(whole + size + strspn(whole + size, BLANKS)),
            .documents = g_ptr_array_new_with_free_func((GDestroyNotify)document_free),
            .trailer = g_string_new(NULL),
        };
        g_ptr_array_add(all, instruction);
        if (!read_documents(&lines, instruction, error))
            return NULL;
    }
    return g_steal_pointer(&all);
}

char **arguments_as_list(const char *arguments)
{
    g_autoptr(json_t) list = *arguments == '[' ? json_loads(arguments, 0, NULL) : NULL;
    if (!list)
        return NULL;
    g_auto(GStrv) words = g_new0(char *, json_array_size(list) + 1);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!(words[i] = g_strdup(json_string_value(json_array_get(list, i)))))
            return NULL;
    return g_steal_pointer(&words);
}
