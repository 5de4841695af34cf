#include "cli/cli.h"

#include "base/text.h"

#include <stdio.h>
#include <string.h>

#define STATUS_FAILED 1
#define STATUS_BERTH_FAILED 125
#define OPTION_COLUMN 30

void cli_say(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);
    g_autofree char *printable = text_printable(message);
    fprintf(stderr, "berth: %s\n", printable);
}

static void print_option(const GOptionEntry *option)
{
    g_autoptr(GString) line = g_string_new("  ");
    if (option->short_name)
        g_string_append_printf(line, "-%c, ", option->short_name);
    else
        g_string_append(line, "    ");
    g_string_append_printf(line, "--%s", option->long_name);
    if (option->arg_description)
        g_string_append_printf(line, " %s", option->arg_description);
    printf("%-*s %s\n", OPTION_COLUMN, line->str, option->description);
}

static void print_help(const CliCommand *command, const GOptionEntry *const *tables)
{
    printf("Usage: berth %s [OPTIONS]%s%s\n\n%s.\n", command->name, command->operands ? " " : "",
           command->operands ? command->operands : "", command->summary);
    if (command->details)
        printf("\n%s", command->details);

    printf("\nOptions:\n");
    for (const GOptionEntry *const *table = tables; *table; table++)
        for (const GOptionEntry *option = *table; option->long_name; option++)
            if (!(option->flags & G_OPTION_FLAG_HIDDEN))
                print_option(option);
    print_option(&(GOptionEntry){ .long_name = "help", .short_name = 'h', .description = "Show this help" });

    printf("\nExamples:\n");
    g_auto(GStrv) examples = g_strsplit(command->examples, "\n", -1);
    for (char **example = examples; *example; example++)
        if (**example)
            printf("  %s\n", *example);
}

static bool check_operands(const CliCall *call, GError **error)
{
    const CliCommand *command = call->command;
    if (call->operand_count < command->min_operands)
        return fail(error, BERTH_ERROR_INVALID, "`berth %s` needs %s; see `berth %s --help`", command->name,
                    command->operands, command->name);
    if (call->operand_count > command->max_operands)
        return fail(error, BERTH_ERROR_INVALID, "unexpected argument '%s'; see `berth %s --help`",
                    call->operands[command->max_operands], command->name);
    return true;
}

/* By its long name, or if that is NULL by its letter. */
static bool takes_value(const GOptionEntry *const *tables, const char *name, char letter)
{
    for (const GOptionEntry *const *table = tables; *table; table++)
        for (const GOptionEntry *option = *table; option->long_name; option++)
            if (name ? strcmp(option->long_name, name) == 0 : option->short_name == letter)
                return option->arg != G_OPTION_ARG_NONE;
    return false;
}

/* Where the value begins in a word such as "-iteK=V", which may be at its end. NULL if it takes none. */
static const char *find_short_value(const GOptionEntry *const *tables, const char *word)
{
    for (const char *letter = word + 1; *letter; letter++)
        if (takes_value(tables, NULL, *letter))
            return letter + 1;
    return NULL;
}

/* GOption wants a short option's value in a word of its own, where docker also takes -eK=V and -e=K=V. */
static char **detach_values(const CliCall *call, const GOptionEntry *const *tables)
{
    GPtrArray *words = g_ptr_array_new();
    g_ptr_array_add(words, g_strdup(call->args[0]));
    bool options_ended = false, is_value = false;
    for (char *const *arg = call->args + 1; *arg; arg++) {
        const char *word = *arg, *value = NULL;
        if (options_ended || is_value) {
            is_value = false;
        } else if (word[0] != '-' || word[1] == '\0') {
            options_ended = call->command->runs_command;
        } else if (word[1] == '-') {
            options_ended = word[2] == '\0';
            is_value = takes_value(tables, word + 2, 0);
        } else {
            value = find_short_value(tables, word);
            is_value = value && *value == '\0';
        }
        g_ptr_array_add(words, value ? g_strndup(word, (size_t)(value - word)) : g_strdup(word));
        if (value && *value)
            g_ptr_array_add(words, g_strdup(value + (*value == '=')));
    }
    g_ptr_array_add(words, NULL);
    return (char **)g_ptr_array_free(words, FALSE);
}

bool cli_parse_tables(CliCall *call, const GOptionEntry *const *tables, GError **error)
{
    gboolean help = FALSE;
    const GOptionEntry common[] = {
        { "help", 'h', 0, G_OPTION_ARG_NONE, &help, NULL, NULL },
        { G_OPTION_REMAINING, 0, 0, CLI_ARG_TEXTS, &call->operands, NULL, NULL },
        G_OPTION_ENTRY_NULL,
    };
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_option_context_set_help_enabled(context, FALSE);
    g_option_context_set_strict_posix(context, call->command->runs_command);
    g_option_context_add_main_entries(context, common, NULL);
    for (const GOptionEntry *const *table = tables; *table; table++)
        g_option_context_add_main_entries(context, *table, NULL);

    g_auto(GStrv) args = detach_values(call, tables);
    g_autoptr(GError) refused = NULL;
    if (!g_option_context_parse_strv(context, &args, &refused))
        return fail(error, BERTH_ERROR_INVALID, "%c%s; see `berth %s --help`",
                    g_ascii_tolower(refused->message[0]), refused->message + 1, call->command->name);
    if (help) {
        print_help(call->command, tables);
        call->helped = true;
        return false;
    }
    if (!call->operands)
        call->operands = g_new0(char *, 1);
    call->operand_count = g_strv_length(call->operands);
    return check_operands(call, error);
}

bool cli_parse(CliCall *call, const GOptionEntry *options, GError **error)
{
    return cli_parse_tables(call, (const GOptionEntry *[]){ options, NULL }, error);
}

int cli_call(const CliCommand *command, char **args)
{
    CliCall call = { .command = command, .args = args };
    g_autoptr(GError) error = NULL;
    int status = command->main(&call, &error);
    g_strfreev(call.operands);
    if (call.helped)
        status = 0;
    if (status != CLI_FAILED && fflush(stdout) != 0) {
        fail_errno(&error, "cannot write to standard output");
        status = CLI_FAILED;
    }
    if (status != CLI_FAILED)
        return status;
    cli_say("%s", error->message);
    return command->runs_command ? STATUS_BERTH_FAILED : STATUS_FAILED;
}
