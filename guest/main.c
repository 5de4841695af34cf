#include "wire/guest.h"

#include <stdio.h>

int main(void)
{
    puts(GUEST_FAILED_MARK "this agent cannot boot a guest");
    return 1;
}
