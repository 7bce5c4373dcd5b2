// An architecture is a function that reads one block. To add one, declare it
// here and list it in model_spec.cc.

#ifndef MOTLEY_MODEL_ARCHITECTURES_ARCHITECTURES_H_
#define MOTLEY_MODEL_ARCHITECTURES_ARCHITECTURES_H_

#include "model/architectures/model_spec.h"
#include "model/architectures/spec_reader.h"

namespace motley {

BlockSpec ReadLlamaBlock(SpecReader& reader);
BlockSpec ReadQwen2Block(SpecReader& reader);
BlockSpec ReadQwen3Block(SpecReader& reader);
BlockSpec ReadQwen3MoeBlock(SpecReader& reader);
BlockSpec ReadQwen3NextBlock(SpecReader& reader);
BlockSpec ReadQwen35Block(SpecReader& reader);
BlockSpec ReadQwen35MoeBlock(SpecReader& reader);

}  // namespace motley

#endif  // MOTLEY_MODEL_ARCHITECTURES_ARCHITECTURES_H_
