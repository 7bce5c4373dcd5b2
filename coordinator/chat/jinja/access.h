// Looks inside values, by Jinja's rules.

#ifndef MOTLEY_COORDINATOR_CHAT_JINJA_ACCESS_H_
#define MOTLEY_COORDINATOR_CHAT_JINJA_ACCESS_H_

#include <cstdint>

#include "absl/strings/string_view.h"
#include "coordinator/chat/jinja/value.h"

namespace motley::jinja {

// `subject.name`: a method if there is one, else an item, else undefined.
Value GetAttribute(Budget& budget, const Value& subject,
                   absl::string_view name);

// `subject[key]`: an item if there is one, else a method, else undefined.
Value GetItem(Budget& budget, const Value& subject, const Value& key);

// `subject[start:stop:step]`. Each bound is an integer or none.
Value GetSlice(Budget& budget, const Value& subject, const Value& start,
               const Value& stop, const Value& step);

int64_t Length(Budget& budget, const Value& subject);

// What a loop over `subject` visits. Always returns a list.
Value Iterate(Budget& budget, const Value& subject);

}  // namespace motley::jinja

#endif  // MOTLEY_COORDINATOR_CHAT_JINJA_ACCESS_H_
