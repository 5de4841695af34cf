/* Describes files to the host. */
#pragma once

#include "connection.h"

#include <sys/stat.h>

/* Sends the ENTRY of `name` in `dir_fd`, under the name `path`. */
bool describe_file(Connection *connection, int dir_fd, const char *name, const char *path,
                   const struct stat *status, Error *error);
/* The same for an absolute path, with the details, if any, that the request asks for. */
bool describe_as_asked(Connection *connection, const GuestFileRequest *request, const char *path,
                       const struct stat *status, Error *error);
