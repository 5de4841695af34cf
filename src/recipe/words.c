#include "recipe/words.h"

#include <fnmatch.h>
#include <string.h>

#define NESTING_MAX 16
/* Trimming tries the pattern at every position. */
#define TRIMMED_MAX_BYTES 1024
/* Expanding cannot be cancelled, and a few bytes of text can ask for a great deal of it. */
#define WORK_MAX (256 * WORD_MAX_BYTES)

typedef struct {
    Scope *scope;
    const char *at;
    bool is_document;
    unsigned depth;
} Lexer;

void scope_clear(Scope *scope)
{
    g_clear_pointer(&scope->variables, g_strfreev);
}

static bool check_size(const GString *out, GError **error)
{
    return out->len <= WORD_MAX_BYTES ||
           fail(error, BERTH_ERROR_TOO_LARGE, "a word expands to more than %lu bytes", WORD_MAX_BYTES);
}

static bool charge(Scope *scope, size_t work, GError **error)
{
    return (scope->work += work) <= WORK_MAX ||
           fail(error, BERTH_ERROR_TOO_LARGE,
                "the variables take too long to expand; use fewer, or shorter ones");
}

static bool accept(Lexer *lexer, char wanted)
{
    if (*lexer->at != wanted)
        return false;
    lexer->at++;
    return true;
}

static char *read_name(Lexer *lexer)
{
    const char *start = lexer->at;
    while (g_ascii_isalnum(*lexer->at) || *lexer->at == '_')
        lexer->at++;
    return g_strndup(start, (size_t)(lexer->at - start));
}

static bool expand_until(Lexer *lexer, const char *stops, GString *out, GError **error);

/* The word after an operator, up to one of `stops`, which is not consumed. */
static char *read_operand(Lexer *lexer, const char *stops, GError **error)
{
    if (lexer->depth == NESTING_MAX)
        return fail_null(error, BERTH_ERROR_INVALID, "${...} is nested more than %d deep", NESTING_MAX);
    g_autoptr(GString) operand = g_string_new(NULL);
    lexer->depth++;
    if (!expand_until(lexer, stops, operand, error))
        return NULL;
    lexer->depth--;
    if (!*lexer->at)
        return fail_null(error, BERTH_ERROR_INVALID, "a ${ has no }");
    return g_string_free(g_steal_pointer(&operand), FALSE);
}

static bool expand_default(Lexer *lexer, const char *name, const char *value, GString *out, GError **error)
{
    bool empty_is_unset = accept(lexer, ':');
    char operator= * lexer->at;
    if (!operator|| !strchr("-+?", operator))
        return fail(error, BERTH_ERROR_INVALID,
                    "${%.100s is followed by something other than } or one of - + ? # %% /", name);
    lexer->at++;
    g_autofree char *operand = read_operand(lexer, "}", error);
    if (!operand)
        return false;
    bool is_set = value && (*value || !empty_is_unset);
    if (operator== '?' && !is_set)
        return fail(error, BERTH_ERROR_INVALID, "%.100s: %.200s", name, *operand ? operand : "it is not set");
    g_string_append(out, operator== '+' ? (is_set ? operand : "") : (is_set ? value : operand));
    return true;
}

static bool expand_trimmed(Lexer *lexer, const char *value, GString *out, GError **error)
{
    char operator= * lexer->at++;
    bool longest = accept(lexer, operator);
    g_autofree char *pattern = read_operand(lexer, "}", error);
    if (!pattern)
        return false;
    size_t size = strlen(value), cut = 0;
    if (MAX(size, strlen(pattern)) > TRIMMED_MAX_BYTES)
        return fail(error, BERTH_ERROR_TOO_LARGE, "%c works on at most %d bytes", operator,
                    TRIMMED_MAX_BYTES);
    if (!charge(lexer->scope, size * size * (strlen(pattern) + 1), error))
        return false;
    for (size_t i = 0; i <= size; i++) {
        size_t length = longest ? size - i : i;
        g_autofree char *end = g_strndup(operator== '#' ? value : value + size - length, length);
        if (fnmatch(pattern, end, 0) == 0) {
            cut = length;
            break;
        }
    }
    g_string_append_len(out, operator== '#' ? value + cut : value, (gssize)(size - cut));
    return true;
}

static bool expand_replaced(Lexer *lexer, const char *value, GString *out, GError **error)
{
    bool everywhere = accept(lexer, '/');
    g_autofree char *old = read_operand(lexer, "/}", error);
    if (!old)
        return false;
    g_autofree char *new = accept(lexer, '/') ? read_operand(lexer, "}", error) : g_strdup("");
    if (!new)
        return false;
    if (strpbrk(old, "*?"))
        return fail(error, BERTH_ERROR_UNSUPPORTED, "wildcards in ${NAME/old/new} are not supported");
    for (const char *found; *old && (found = strstr(value, old)) && out->len <= WORD_MAX_BYTES;) {
        g_string_append(g_string_append_len(out, value, found - value), new);
        value = found + strlen(old);
        if (!everywhere)
            break;
    }
    g_string_append(out, value);
    return true;
}

/* Just after a $. */
static bool expand_variable(Lexer *lexer, GString *out, GError **error)
{
    bool braced = accept(lexer, '{');
    g_autofree char *name = read_name(lexer);
    if (!*name) {
        g_string_append_c(out, '$');
        return !braced || fail(error, BERTH_ERROR_INVALID, "a ${ is not followed by a name");
    }
    const char *value = g_environ_getenv(lexer->scope->variables, name);
    char **variables = lexer->scope->variables;
    if (!charge(lexer->scope, strlen(value ?: "") + (variables ? g_strv_length(variables) : 0), error))
        return false;
    bool expanded = true;
    if (!braced || *lexer->at == '}')
        g_string_append(out, value ?: lexer->scope->unknown ?: "");
    else if (!*lexer->at)
        return fail(error, BERTH_ERROR_INVALID, "a ${ has no }");
    else if (*lexer->at == '#' || *lexer->at == '%')
        expanded = expand_trimmed(lexer, value ?: "", out, error);
    else if (accept(lexer, '/'))
        expanded = expand_replaced(lexer, value ?: "", out, error);
    else
        expanded = expand_default(lexer, name, value, out, error);
    lexer->at += expanded && braced;
    return expanded && check_size(out, error);
}

/* Where an escape only protects a $, another escape, or `quote`, and is otherwise an ordinary character. */
static void take_guarded(Lexer *lexer, char c, char quote, GString *out)
{
    char escape = lexer->scope->escape, next = *lexer->at;
    bool protects = c == escape && next && (next == '$' || next == escape || next == quote);
    g_string_append_c(out, protects ? *lexer->at++ : c);
}

static bool expand_quoted(Lexer *lexer, char quote, GString *out, GError **error)
{
    while (!accept(lexer, quote)) {
        char c = *lexer->at;
        if (!c)
            return fail(error, BERTH_ERROR_INVALID, "a %c is never closed", quote);
        lexer->at++;
        if (quote == '\'')
            g_string_append_c(out, c);
        else if (c != '$')
            take_guarded(lexer, c, quote, out);
        else if (!expand_variable(lexer, out, error))
            return false;
    }
    return true;
}

static bool expand_until(Lexer *lexer, const char *stops, GString *out, GError **error)
{
    while (!strchr(stops, *lexer->at)) {
        char c = *lexer->at++;
        if (c == '$') {
            if (!expand_variable(lexer, out, error))
                return false;
        } else if (lexer->is_document) {
            take_guarded(lexer, c, '\0', out);
        } else if (c == '\'' || c == '"') {
            if (!expand_quoted(lexer, c, out, error))
                return false;
        } else if (c != lexer->scope->escape) {
            g_string_append_c(out, c);
        } else if (*lexer->at) {
            g_string_append_c(out, *lexer->at++);
        }
    }
    return check_size(out, error);
}

static char *expand(Lexer lexer, GError **error)
{
    g_autoptr(GString) out = g_string_new(NULL);
    return expand_until(&lexer, "", out, error) ? g_string_free(g_steal_pointer(&out), FALSE) : NULL;
}

char *word_expand(Scope *scope, const char *word, GError **error)
{
    return expand((Lexer){ scope, word }, error);
}

char *word_expand_document(Scope *scope, const char *text, GError **error)
{
    return expand((Lexer){ scope, text, .is_document = true }, error);
}

char *word_quote(const char *text, char escape, bool variables)
{
    GString *word = g_string_new("\"");
    for (const char *c = text; *c; c++) {
        if (*c == '"' || *c == escape || (*c == '$' && !variables))
            g_string_append_c(word, escape);
        g_string_append_c(word, *c);
    }
    return g_string_free(g_string_append_c(word, '"'), FALSE);
}

char *word_next(const char **text, char escape)
{
    const char *start = *text + strspn(*text, " \t"), *at = start;
    char quote = '\0';
    for (unsigned braces = 0; *at && (quote || braces || !strchr(" \t", *at)); at++) {
        if (*at == escape && quote != '\'' && at[1])
            at++;
        else if (quote)
            quote = *at == quote ? '\0' : quote;
        else if (*at == '\'' || *at == '"')
            quote = *at;
        else if (*at == '$' && at[1] == '{')
            braces++;
        else if (*at == '}' && braces)
            braces--;
    }
    *text = at + strspn(at, " \t");
    return at > start ? g_strndup(start, (size_t)(at - start)) : NULL;
}
