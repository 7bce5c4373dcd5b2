#ifndef MOTLEY_BASE_LOGGING_H_
#define MOTLEY_BASE_LOGGING_H_

namespace motley {

// Sends LOG() to standard error as plain lines, and never to files. Call it
// once, first thing in main(). `program` must outlive the process's logging.
void InitLogging(const char* program);

}  // namespace motley

#endif  // MOTLEY_BASE_LOGGING_H_
