#include "environment.h"

#include <stdlib.h>
#include <string.h>

char **string_array_new(const StringList *lists, size_t list_count)
{
    size_t count = 0, bytes = 0;
    for (size_t i = 0; i < list_count; i++) {
        bytes += lists[i].size;
        for (const char *s = string_list_next(lists[i], NULL); s; s = string_list_next(lists[i], s))
            count++;
    }
    char **array = malloc((count + 1) * sizeof *array + bytes);
    if (!array)
        return NULL;
    char **slot = array;
    char *text = (char *)(array + count + 1);
    for (size_t i = 0; i < list_count; i++) {
        for (const char *s = string_list_next(lists[i], NULL); s; s = string_list_next(lists[i], s)) {
            *slot++ = text;
            text = stpcpy(text, s) + 1;
        }
    }
    *slot = NULL;
    return array;
}

static int compare_names(const char *a, const char *b)
{
    while (*a == *b && *a && *a != '=')
        a++, b++;
    return (*a == '=' ? 0 : (unsigned char)*a) - (*b == '=' ? 0 : (unsigned char)*b);
}

/* Later strings lie at higher addresses. */
static int compare_variables(const void *left, const void *right)
{
    const char *a = *(char *const *)left, *b = *(char *const *)right;
    int order = compare_names(a, b);
    return order != 0 ? order : (a > b) - (a < b);
}

char **environment_merge(const StringList *layers, size_t layer_count)
{
    char **array = string_array_new(layers, layer_count);
    if (!array)
        return NULL;
    size_t count = 0, kept = 0;
    while (array[count])
        count++;
    qsort(array, count, sizeof *array, compare_variables);
    for (size_t i = 0; i < count; i++)
        if (i + 1 == count || compare_names(array[i], array[i + 1]) != 0)
            array[kept++] = array[i];
    array[kept] = NULL;
    return array;
}

const char *environment_get(char *const *environment, const char *name)
{
    size_t length = strlen(name);
    for (; *environment; environment++)
        if (strncmp(*environment, name, length) == 0 && (*environment)[length] == '=')
            return *environment + length + 1;
    return NULL;
}
