/* Stands in for nvidia-bug-report.sh on a host with no gzip. It writes into the working folder, and like the real
 * one it takes in more than a vendor should get. State: bug_report.hang, bug_report.flood. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define SECTION "____________________________________________\n\n"

int main(int argc, char **argv) {
    FILE *state = fopen("/usr/lib64/machine.state", "r"), *report = fopen("nvidia-bug-report.log", "w");
    char line[4096];
    int hang = 0, flood = 0;
    if (!state || !report) return 1;
    fputs(SECTION "Start of NVIDIA bug report log file.\n"
          SECTION "journalctl -b -0 SYSLOG_IDENTIFIER=systemd-coredump -g nvidia\n\npython --key=tenants_secret\n"
          SECTION "dmesg:\n\n[    9.000000] tenants_secret invoked oom-killer: gfp_mask=0xcc0\n"
          SECTION "*** /proc/driver/nvidia/registry\n", report);
    while (fgets(line, sizeof line, state)) {
        hang |= !!strstr(line, "bug_report.hang");
        flood |= !!strstr(line, "bug_report.flood");
        fputs(line, report);
    }
    fflush(report);
    while (flood) fputs("NVRM: the same line again\n", report);
    while (hang) pause();
    return fclose(report);
}
