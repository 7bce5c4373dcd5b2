// The catalogue, imagined and discovered machines, and what is said of them.

#include <string>

#include "base/units.h"
#include "tests/support/status_matchers.h"
#include "topology/catalogue.h"
#include "topology/diagnosis.h"
#include "topology/discover.h"
#include "topology/profile.h"
#include "topology/sources.h"
#include "topology/throttling.h"

namespace motley {
namespace {

using testing::HasSubstr;

TEST(CatalogueTest, KnowsCardsByAnyName) {
  const struct {
    const char* name;
    int gib, gigabytes;
    double fp32, int8;
  } kCases[] = {
      {"P100", 16, 732, 9.5, 0},
      {"Tesla P100-PCIE-12GB", 12, 549, 9.5, 0},
      {"P104-100", 8, 320, 6.7, 26.6},
      {"Tesla P4", 8, 192, 5.4, 21.8},
      {"Tesla V100-SXM3-32GB-H", 32, 900, 15.7, 62.7},
      {"3070", 8, 448, 20.3, 40.6},
      {"NVIDIA GeForce RTX 3060 Ti", 8, 448, 16.2, 32.4},
      {"NVIDIA H100 80GB HBM3", 80, 3352, 66.9, 133.8},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.name);
    const Gpu gpu = CatalogueGpu(c.name).value();
    EXPECT_EQ(gpu.memory_bytes, c.gib * kGiB);
    EXPECT_EQ(gpu.rates.peak_bytes_per_second, c.gigabytes * 1e9);
    EXPECT_NEAR(gpu.rates.fp32_ops_per_second / 1e12, c.fp32, 0.1);
    EXPECT_NEAR(gpu.rates.int8_ops_per_second / 1e12, c.int8, 0.1);
  }
  Gpu laptop = {.name = "NVIDIA GeForce RTX 3070 Laptop GPU", .sm = 86};
  EstimateRates(laptop);
  EXPECT_EQ(laptop.rates.origin, RateOrigin::kGuessed);
  EXPECT_GT(laptop.rates.tensor_ops_per_second, 0);
}

TEST(ImagineTest, BuildsTheRigThatIsDescribed) {
  ASSERT_OK_AND_ASSIGN(
      const Topology rig,
      ImagineTopology({.cards = {"v100", "v100-32:x4", "p104:x16", "p40:12G"},
                       .cpus = {"e5-2680v4", "E5-2680 v4"},
                       .memory_bytes = 64 * kGiB,
                       .nvlink = true}));
  EXPECT_EQ(rig.usable_cores, 28);
  EXPECT_EQ(rig.nodes[1].memory_bytes, 32 * kGiB);
  EXPECT_EQ(rig.nodes[1].cores[0].cpus, std::vector({28, 29}));
  EXPECT_EQ(rig.gpus[1].upload_bytes_per_second, 3e9);
  EXPECT_EQ(rig.gpus[2].upload_bytes_per_second, 0.8e9);
  EXPECT_EQ(rig.gpus[3].memory_bytes, 12 * kGiB);
  EXPECT_EQ(rig.LinkBetween(1, 0).Name(), "NV6");
  EXPECT_EQ(rig.LinkBetween(1, 2).Name(), "SYS");
  EXPECT_EQ(rig.LinkBetween(2, 3).Name(), "PHB");
  EXPECT_NEAR(ImagineTopology({})->nodes[0].rates.bytes_per_second, 40e9, 1);

  EXPECT_THAT(MessageOf(ImagineTopology({.cards = {"p99"}})),
              HasSubstr("p100"));
  EXPECT_THAT(MessageOf(ImagineTopology({.cards = {"p100:4"}})),
              HasSubstr(":x4"));
  EXPECT_THAT(
      MessageOf(ImagineTopology({.cards = {"p40", "p40"}, .nvlink = true})),
      HasSubstr("nothing to join"));
}

Driver TwoCards() {
  Driver driver = {.cards = {{*CatalogueGpu("p104")}, {*CatalogueGpu("p100")}}};
  driver.cards[0].gpu.uuid = driver.cards[0].gpu.bus_id = "GPU-a1";
  driver.cards[1].gpu.uuid = driver.cards[1].gpu.bus_id = "GPU-a2";
  return driver;
}

TEST(DiscoverTest, ReadsCudaVisibleDevicesAsCudaDoes) {
  using Uuids = std::vector<std::string>;
  EXPECT_EQ(VisibleUuids(TwoCards(), "0", false), Uuids{"GPU-a2"});
  EXPECT_EQ(VisibleUuids(TwoCards(), "0", true), Uuids{"GPU-a1"});
  EXPECT_EQ(VisibleUuids(TwoCards(), "GPU-a2,7,0", true), Uuids{"GPU-a2"});
  EXPECT_EQ(VisibleUuids(TwoCards(), "GPU-a", true), Uuids{});
}

TEST(DiscoverTest, DoesWithoutHwlocAndKeepsToAQuota) {
  const Topology blind =
      Join({}, TwoCards(), {"GPU-a1", "GPU-a2"}, {.cores = 3});
  EXPECT_EQ(blind.nodes.at(0).cores.size(), 3);
  EXPECT_EQ(blind.LinkBetween(0, 1).Name(), "PHB");
  const Topology held =
      Join(*ImagineTopology({}), {}, {}, {.cores = 2, .memory_bytes = kGiB});
  EXPECT_EQ(held.usable_cores, 2);
  EXPECT_EQ(held.memory_bytes, kGiB);
}

TEST(ProfileTest, AppliesOnlyToWhatHasNotChanged) {
  const Topology before = Join(*ImagineTopology({}), TwoCards(),
                               {"GPU-a1", "GPU-a2"}, {.cores = 6});
  Topology profile = before;
  const DeviceRates measured = {RateOrigin::kMeasured, 7, 7, 60, 0, 120};
  profile.nodes[0].rates = profile.gpus[0].rates = profile.gpus[1].rates =
      measured;
  profile.gpus[0].upload_bytes_per_second = 5;
  profile.links[0].measured = true;
  Topology same = before;
  ApplyProfile(profile, same);
  EXPECT_TRUE(same == profile);

  Topology changed = before;
  changed.gpus[0].pcie.width = 1;
  changed.gpus[1].uuid = "GPU-new";
  changed.nodes[0].cores.resize(2);
  ApplyProfile(profile, changed);
  EXPECT_EQ(changed.gpus[0].rates.bytes_per_second, 7);
  EXPECT_NE(changed.gpus[0].upload_bytes_per_second, 5);
  EXPECT_EQ(changed.gpus[1].rates.origin, RateOrigin::kCatalogue);
  EXPECT_FALSE(changed.links[0].measured);
  EXPECT_DOUBLE_EQ(changed.nodes[0].rates.int8_ops_per_second, 40);

  Topology under_a_quota = profile;
  under_a_quota.usable_cores = 2;
  changed = before;
  ApplyProfile(under_a_quota, changed);
  EXPECT_EQ(changed.nodes[0].rates.origin, RateOrigin::kCatalogue);

  changed = before;
  changed.nodes[0].memory_bytes *= 2;
  ApplyProfile(profile, changed);
  EXPECT_EQ(changed.nodes[0].rates.origin, RateOrigin::kCatalogue);
}

std::string Complaints(const Evidence& evidence) {
  std::string text;
  for (const Finding& finding : Diagnose(evidence)) {
    if (finding.severity == Finding::kOk) continue;
    EXPECT_NE(finding.remedy, "");
    text +=
        (finding.severity == Finding::kProblem ? "! " : "? ") + finding.text;
  }
  return text;
}

TEST(DiagnosisTest, NamesWhyACardIsMissing) {
  const struct {
    int device;
    const char *driver, *module, *want;
  } kCases[] = {
      {0x15f8, "", "", "! It is on the bus, but no driver has it."},
      {0x15f8, "nouveau", "", "! nouveau has it, and has no CUDA."},
      {0x1db4, "", "590.44.01", "! Driver 590.44.01 has dropped Volta cards."},
      {0x2204, "", "590.44.01", "! It is on the bus, but no driver has it."},
      {0x2204, "vfio-pci", "", "? vfio-pci has it, so CUDA cannot."},
      {0x128b, "nouveau", "", "? It is too old for motley, and is left out."},
  };
  for (const auto& c : kCases) {
    EXPECT_EQ(Complaints({.bus = {{"0000:01:00.0", c.device, c.driver}},
                          .module_version = c.module,
                          .driver = Driver(),
                          .memory_bytes = 8 * kGiB}),
              c.want);
  }
}

TEST(DiagnosisTest, WeighsMemoryAndTimedCopies) {
  Evidence evidence = {.driver = Driver{.cards = {TwoCards().cards[1]}},
                       .memory_bytes = 16 * kGiB,
                       .lockable_bytes = 8 * kMiB,
                       .model_bytes = 23 * kGiB};
  EXPECT_EQ(Complaints(evidence), "");
  evidence.model_bytes = 33 * kGiB;
  evidence.lockable_bytes = 64 * kKiB;
  evidence.uploads["GPU-a2"] = 1.5e9;
  EXPECT_THAT(Complaints(evidence),
              testing::AllOf(HasSubstr("! The model has 33.0 GiB"),
                             HasSubstr("? The limit on locked memory is 64.0"),
                             HasSubstr("copies get only 1.5 GB/s")));
}

TEST(DiagnosisTest, BlamesTheSlotOnlyForWhatItCosts) {
  const struct {
    const char* card;
    Pcie link;
    const char* remedy;
  } kCases[] = {
      {"p100", {3, 4}, "wider slot"},
      {"p100", {2, 16}, "newer slot"},
      {"rtx4060", {3, 8}, "newer slot"},
      {"p104", {1, 4}, "No slot would help"},
  };
  for (const auto& c : kCases) {
    Gpu gpu = *CatalogueGpu(c.card);
    const BusCard claimed = {.best_link = {gpu.pcie.generation, 16}};
    gpu.pcie = c.link;
    EXPECT_THAT(
        Diagnose({.bus = {claimed}, .driver = Driver{.cards = {{gpu}}}})[1]
            .remedy,
        HasSubstr(c.remedy));
  }
}

TEST(DiagnosisTest, ADriverThatHangsIsNotTakenForNone) {
  EXPECT_EQ(Complaints({.driver = absl::DeadlineExceededError("it hangs"),
                        .memory_bytes = 8 * kGiB}),
            "! NVML does not start: it hangs.");
}

TEST(ThrottlingTest, TellsFaultsFromOrdinaryRunning) {
  const std::pair<CardCondition, const char*> cases[] = {
      {{0x1, 30, 405, 1328, 250, 250}, ""},
      {{0x4, 70, 1200, 1328, 250, 250}, ""},
      {{0x4, 70, 1200, 1328, 175, 250}, "its power limit"},
      {{0x48, 90}, "heat"},
      {{0x20, 65, 1200, 2100}, "heat"},  // Of its memory.
      {{0x8, 50, 405, 1328}, "its power supply"},
      {{0x8, 50, 1189, 1328}, ""},          // Its clocks are changing.
      {{0x25, 42, 210, 2100, 80, 80}, ""},  // A laptop at rest.
      {{0x4, 60, 720, 1590, 70, 70}, ""},   // A busy T4.
      {{0x4, 60, 1200, 1328, 0, 250}, ""},  // The limit is not reported.
      {{0x4, 40, 139, 1328, 250, 250}, "its power limit"},
  };
  for (const auto& [condition, cause] : cases) {
    EXPECT_EQ(ThrottlingOf(condition).value_or(Throttling()).cause, cause);
  }
}

TEST(ThrottlingTest, ACardThatFlickersIsLoggedOnce) {
  const std::optional<Throttling> hot = ThrottlingOf({0x20, 91});
  ThrottleLog log;
  EXPECT_THAT(log.Note(hot, absl::FromUnixSeconds(0)), HasSubstr("91 °C"));
  EXPECT_EQ(log.Note({}, absl::FromUnixSeconds(1)), "");
  EXPECT_EQ(log.Note(hot, absl::FromUnixSeconds(2)), "");
  EXPECT_EQ(log.Note({}, absl::FromUnixSeconds(62)), "no longer throttled.");
  EXPECT_EQ(log.Note({}, absl::FromUnixSeconds(200)), "");
}

}  // namespace
}  // namespace motley
