/* A vendor's PKCS#11 library is loaded by a process of its own for each call, so the server survives one that
 * crashes or hangs, and never keeps a dead session. That process is a program as in command.h:
 *
 *     berth pkcs11 MODULE TOKEN PIN_FILE wrap|unwrap KEY ORGANIZATION
 */
#pragma once

#include <sysexits.h>

#define PKCS11_COMMAND "pkcs11"
#define PKCS11_PIN_MAX_BYTES 1024
#define PKCS11_PIN_REFUSED EX_CONFIG

int pkcs11_worker_main(int argc, char **argv);
