// Topologies from hwloc's XML, nvidia-smi's matrix and JSON.

#include <random>
#include <string>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "tests/support/status_matchers.h"
#include "topology/json.h"
#include "topology/read.h"
#include "topology/render.h"

namespace motley {
namespace {

using testing::HasSubstr;

constexpr char kMatrix[] =
    "\tGPU0\tGPU1\tGPU2\tmlx5_0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\n"
    "GPU0\t X \tNV12\tSOC\tPIX\t0-3,8-11\t2\t\tN/A\n"
    "GPU1\tNV12\t X \tPXB\tPIX\t4-7\t5\t\tN/A\n"
    "GPU2\tSOC\tPXB\t X \tSYS\tN/A\tN/A\t\tN/A\n"
    "mlx5_0\tPIX\tPIX\tSYS\t X \t\t\n";

std::string Part(const char* type, int index, int cpus, int nodes,
                 const std::string& inside = "") {
  return absl::StrFormat(
      R"(<object type="%1$s" os_index="%2$d" cpuset="%3$#x" complete_cpuset="%3$#x" )"
      R"(nodeset="%4$#x" complete_nodeset="%4$#x">%5$s</object>)",
      type, index, cpus, nodes, inside);
}

std::string Bridge(bool host, const std::string& inside) {
  return absl::StrFormat(
      R"(<object type="Bridge" bridge_type="%d-1" depth="0" )"
      R"(bridge_pci="0000:[00-ff]">%s</object>)",
      host ? 0 : 1, inside);
}

std::string Card(int bus, const char* type = "0302 [10de:15f8]") {
  return absl::StrFormat(
      R"(<object type="PCIDev" gp_index="%d" pci_busid="0000:%02x:00.0" )"
      R"(pci_type="%s [0000:0000] a1" pci_link_speed="4.000000"/>)",
      1000 + bus, bus, type);
}

// Nodes 0 and 2, each with a core of two threads and an efficiency core. The
// last two cards meet at an NVSwitch that has lost its id.
std::string Xml() {
  const auto package = [](int node, int cpu, const std::string& bus) {
    const auto pu = [&](int i) { return Part("PU", i, 1 << i, 1 << node); };
    return Part(
        "Package", node, 7 << cpu, 1 << node,
        Part("NUMANode", node, 7 << cpu, 1 << node) +
            Part("Core", 0, 3 << cpu, 1 << node, pu(cpu) + pu(cpu + 1)) +
            Part("Core", 1, 4 << cpu, 1 << node, pu(cpu + 2)) + bus);
  };
  const auto port = [](const std::string& below) {
    return Bridge(false, below);
  };
  const std::string inner = port(port(Card(2)) + port(Card(1)));
  const std::string outer = port(port(inner) + port(Card(3)));
  const std::string first =
      Bridge(true, port(outer) + port(Card(4) + Card(9, "0300 [1a03:2000]"))) +
      Bridge(true, Card(5) + Card(7, "0000 [0000:0000]"));
  return "<?xml version=\"1.0\"?>\n<topology version=\"2.0\">\n" +
         Part("Machine", 0, 0x3f, 5,
              package(0, 0, first) + package(2, 3, Bridge(true, Card(6)))) +
         R"(
<distances2hetero nbobjs="3" kind="25" name="NVLinkBandwidth">
<indexes length="36">PCIDev:1005 PCIDev:1006 PCIDev:1007 </indexes>
<u64values length="34">0 0 60000 0 0 80000 60000 80000 0 </u64values>
</distances2hetero>
<cpukind cpuset="0x24"><info name="CoreType" value="IntelAtom"/></cpukind>
<cpukind cpuset="0x1b"><info name="CoreType" value="IntelCore"/></cpukind>
</topology>
)";
}

std::string LinksOf(const Topology& topology) {
  std::string names;
  for (const GpuLink& link : topology.links) names += link.Name() + " ";
  return names;
}

TEST(FilesTest, ReadsAMatrix) {
  ASSERT_OK_AND_ASSIGN(const Topology topology, ParseTopology(kMatrix));
  EXPECT_EQ(LinksOf(topology), "NV12 SYS PXB ");
  EXPECT_EQ(topology.gpus[0].cpus, std::vector({0, 1, 2, 3, 8, 9, 10, 11}));
  EXPECT_EQ(topology.gpus[1].numa_node, 5);
  EXPECT_EQ(topology.gpus[2].numa_node, -1);
  ASSERT_OK_AND_ASSIGN(const Topology again,
                       ParseTopology(TopologyToText(topology)));
  EXPECT_TRUE(again == topology);
}

TEST(FilesTest, TellsWhichFactARowLacks) {
  const struct {
    const char* facts;
    size_t cpus;
    int node;
  } kCases[] = {
      {"\t3\t\tN/A", 0, 3},  // A container with no CPU near the card.
      {"0-7\t\t\tN/A", 8, -1}, {"0-7\t\tN/A\tN/A", 8, -1},
      {"\t\t\tN/A", 0, -1},  // WSL.
      {"5\t3\t\tN/A", 1, 3},
  };
  for (const auto& c : kCases) {
    for (const char* tab : {"\t", "    "}) {
      const std::string text = absl::StrReplaceAll(
          std::string("\tGPU0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\n"
                      "GPU0\t X \t") +
              c.facts,
          {{"\t", tab}});
      SCOPED_TRACE(text);
      ASSERT_OK_AND_ASSIGN(const Topology topology, ParseTopology(text));
      EXPECT_EQ(topology.gpus[0].cpus.size(), c.cpus);
      EXPECT_EQ(topology.gpus[0].numa_node, c.node);
    }
  }
}

TEST(FilesTest, CountsNvLinksAtEitherRateOfHwloc) {
  // Three A100s, each with six links to each of the others.
  for (const char* rate : {"150000", "300000"}) {
    const std::string xml = absl::StrReplaceAll(
        Xml(), {{"10de:15f8", "10de:20b2"},
                {"PCIDev:1007", "PCIDev:1004"},
                {R"("34">0 0 60000 0 0 80000 60000 80000 0 )",
                 absl::StrFormat(R"("48">0 %1$s %1$s %1$s 0 %1$s %1$s %1$s 0 )",
                                 rate)}});
    ASSERT_OK_AND_ASSIGN(const Topology topology, ParseTopology(xml));
    EXPECT_EQ(topology.LinkBetween(3, 4).Name(), "NV6") << rate;
  }
}

TEST(FilesTest, EstimatesRatesThatAreGivenOnlyInPart) {
  ASSERT_OK_AND_ASSIGN(const Topology topology, ParseTopology(R"({
    "gpus": [{"name": "P100", "upload_bytes_per_second": 5,
              "rates": {"origin": "measured", "bytes_per_second": 7}}],
    "numa_nodes": [{"cores": [{"cpus": [0]}],
                    "rates": {"bytes_per_second": 7}}]})"));
  EXPECT_EQ(topology.gpus[0].rates.origin, RateOrigin::kCatalogue);
  EXPECT_EQ(topology.gpus[0].upload_bytes_per_second, 5);
  EXPECT_GT(topology.nodes[0].rates.int8_ops_per_second, 0);
}

TEST(FilesTest, ANodeOutsideTheMaskKeepsItsShareOfTheSocket) {
  ASSERT_OK_AND_ASSIGN(const Topology topology, ParseTopology(R"({
    "gpus": [], "numa_nodes": [
      {"socket": 0, "cpu_name": "EPYC 7532", "memory_bytes": 63,
       "cores": [{"cpus": [0]}]},
      {"index": 1, "socket": 0, "memory_bytes": 64},
      {"index": 2, "socket": 0, "memory_bytes": 16}]})"));
  EXPECT_DOUBLE_EQ(topology.nodes[0].rates.peak_bytes_per_second, 102.4e9);
}

TEST(FilesTest, ReadsXml) {
  ASSERT_OK_AND_ASSIGN(const Topology topology, ParseTopology(Xml()));
  EXPECT_EQ(LinksOf(topology),
            "PIX PXB PHB NODE SYS PXB PHB NODE SYS PHB NODE SYS NODE SYS NV3 ");
  EXPECT_EQ(topology.gpus[0].bus_id, "0000:01:00.0");
  EXPECT_EQ(topology.gpus[5].numa_node, 2);
  EXPECT_THAT(TopologyToText(topology),
              testing::AllOf(HasSubstr("2 NUMA nodes, 4 cores, 6 threads"),
                             HasSubstr("1 performance core: CPUs 3-4"),
                             HasSubstr("1 efficiency core: CPUs 5"),
                             HasSubstr("Tesla P100-PCIE-16GB, 16.0 GiB"),
                             HasSubstr("PCIe 1.1 x16")));
  ASSERT_OK_AND_ASSIGN(const Topology again,
                       ParseTopology(TopologyToJson(topology)));
  EXPECT_TRUE(again == topology);
}

TEST(FilesTest, ANodeWithNoCpusIsOnNoSocket) {
  ASSERT_OK_AND_ASSIGN(
      const Topology topology,
      ParseTopology(
          "<topology version=\"2.0\">" +
          Part("Machine", 0, 1, 3,
               Part("Package", 0, 1, 1,
                    Part("NUMANode", 0, 1, 1) + Part("PU", 0, 1, 1)) +
                   Part("Group", 0, 0, 2, Part("NUMANode", 1, 0, 2))) +
          "</topology>"));
  EXPECT_EQ(topology.nodes.at(0).socket, 0);
  EXPECT_EQ(topology.nodes.at(1).socket, -1);
}

TEST(FilesTest, UntidyFilesReadAsCleanOnes) {
  const auto same = [](const std::string& clean, const std::string& untidy) {
    ASSERT_OK_AND_ASSIGN(const Topology got, ParseTopology(untidy));
    EXPECT_TRUE(got == *ParseTopology(clean)) << untidy;
  };
  for (const std::string& text :
       {std::string(kMatrix), Xml(), TopologyToJson(*ParseTopology(Xml()))}) {
    same(text, "\xEF\xBB\xBF" + absl::StrReplaceAll(text, {{"\n", "\r\n"}}));
    same(text, "\x1b[01;32mme@GPU0\x1b[m:~$ cat file\n" + text + "~$ ");
    same(text, text + "~$ ");
    std::string wide = "\xFF\xFE";
    for (const char c : text) wide += {c, '\0'};
    same(text, wide);
  }
  same(kMatrix, std::string("GPU Topology: ") + kMatrix);
  same(kMatrix, absl::StrReplaceAll(kMatrix, {{"GPU1", "**GPU1**"}}));
  for (const char* tab : {" ", "    ", "\u00A0 ", " | "}) {
    same(kMatrix, absl::StrReplaceAll(kMatrix, {{"\t", tab}}));
  }
  for (const std::string escape : {"\x1b", "", "^["}) {
    same(kMatrix,
         absl::StrReplaceAll(kMatrix, {{"\tGPU0", escape + "[4mGPU0"},
                                       {"ID", "ID" + escape + "[0m"}}));
  }
}

TEST(FilesTest, SaysWhatIsWrong) {
  const auto with = [](const std::string& text, const char* a, const char* b) {
    return absl::StrReplaceAll(text, {{a, b}});
  };
  const std::pair<std::string, const char*> cases[] = {
      {"", "It is empty"},
      {"hello", "no topology"},
      {with(kMatrix, "GPU2\tSOC", "GPU2\tPHB"), "Line 4: GPU2 has PHB to GPU0"},
      {with(kMatrix, "GPU1\tNV12", "GPU1\tNVx"), "\"NVx\" stands where"},
      {with(kMatrix, "4-7", "7-4"), "is no list of CPUs"},
      {std::string(kMatrix, 110), "Line 3"},
      {with(Xml(), "\"2.0\"", "\"3.0\""), "format 3.0"},
      {Xml().substr(0, 900), "cut short"},
      {with(Xml(), " cpuset", " set"), "hwloc cannot read"},
      {with(Xml(), R"(Node" os_index="2")", R"(Node" os_index="9999")"),
       "XML is damaged"},
      {"<system version=\"1\"></system>", "NCCL"},
      {R"({"gpus": [{"sm": -1}]})", "`gpus[0].sm` must be a whole number"},
      {R"({"gpus": [{}], "links": [{"a": 0, "b": 1}]})", "two of the 1 cards"},
      {R"({"version": 2, "gpus": []})", "version 2"},
      {R"({"gpus": [)", "damaged"},
      {R"({"a": )" + std::string(200'000, '[') + std::string(200'000, ']') +
           R"(, "gpus": []})",
       "nests over 32 deep"},
  };
  for (const auto& [text, want] : cases) {
    EXPECT_THAT(MessageOf(ParseTopology(text)), HasSubstr(want));
  }
}

TEST(FilesTest, DamageGivesAnErrorOrAWholeTopology) {
  std::mt19937 random(6);
  for (const std::string& clean :
       {std::string(kMatrix), Xml(), TopologyToJson(*ParseTopology(kMatrix))}) {
    for (int trial = 0; trial < 80; ++trial) {
      std::string text = clean;
      text.replace(random() % text.size(), random() % 8,
                   clean.substr(random() % clean.size(), random() % 8));
      const absl::StatusOr<Topology> read = ParseTopology(text);
      if (!read.ok()) continue;
      const size_t cards = read->gpus.size();
      EXPECT_EQ(read->links.size(), cards * (cards - 1) / 2);
      EXPECT_THAT(TopologyToText(*read), HasSubstr("Machine"));
      EXPECT_THAT(TopologyToSvg(*read), HasSubstr("</svg>"));
    }
  }
}

}  // namespace
}  // namespace motley
