/* Stands in for `systemctl reboot` in a chroot of a machine's folder. It only asks the sandbox for one. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc != 2 || strcmp(argv[1], "reboot")) {
        fputs("this stand-in knows only `systemctl reboot`\n", stderr);
        return 2;
    }
    if (access("/run/nvidia/driver/usr/lib64/machine.state", F_OK)) {
        fputs("the root folder is not a simulated machine\n", stderr);
        return 1;
    }
    FILE *request = fopen("/run/reboot-requested", "w");
    if (!request) {
        perror("/run/reboot-requested");
        return 1;
    }
    return fclose(request) != 0;
}
