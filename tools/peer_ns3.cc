// The traffic of scenarios/bench.py on ns-3. tools/bench_engine.py builds and runs it.
//
//   peer_ns3 spectrum|lean beacon|ranging SECONDS < positions
//
// spectrum: ns-3's stock HalfDuplexIdealPhy on a SingleModelSpectrumChannel.
// lean:     no ns-3 radio at all: cached neighbours, and one event and one Packet a reception.

#include <ns3/constant-position-mobility-model.h>
#include <ns3/core-module.h>
#include <ns3/half-duplex-ideal-phy.h>
#include <ns3/packet.h>
#include <ns3/single-model-spectrum-channel.h>

#include <algorithm>
#include <cstring>
#include <ctime>
#include <deque>
#include <iostream>
#include <random>

using namespace ns3;

namespace {

constexpr int64_t kUs = 1000000;  // time is in picoseconds
constexpr int64_t kMs = 1000 * kUs;
constexpr int64_t kAirtime = 200 * kUs;
constexpr int64_t kReplyAfterEnd = 500 * kUs - kAirtime;
constexpr double kReachM = 30;
constexpr int kFrameBytes = 50;
constexpr int kGreetings = 2;
constexpr int kEveryone = -1;

enum Type : int32_t { kBeacon, kPoll, kResponse, kFinal };

struct Header {
    int32_t source, destination, type, sequence;
};

bool useSpectrum, ranges;
int64_t framesSent, framesReceived, checksum;
std::mt19937_64 randomBits(1);

int64_t NowPs() { return Simulator::Now().GetTimeStep(); }

class Device {
  public:
    Device(int address, Vector position) : address_(address), position_(position) {
        Simulator::Schedule(TimeStep(randomBits() % (100 * kMs)), &Device::OnTimer, this);
    }

    void LinkTo(Device& other) {
        double distanceM = CalculateDistance(position_, other.position_);
        if (&other != this && distanceM <= kReachM)
            links_.push_back({&other, std::llround(distanceM / 299792458e-12), false});
    }

    void Attach(Ptr<SpectrumChannel> channel, Ptr<SpectrumValue> density) {
        auto mobility = CreateObject<ConstantPositionMobilityModel>();
        mobility->SetPosition(position_);
        phy_ = CreateObject<HalfDuplexIdealPhy>();
        phy_->SetMobility(mobility);
        phy_->SetChannel(channel);
        phy_->SetRate(DataRate("2Mbps"));
        phy_->SetTxPowerSpectralDensity(density);
        phy_->SetNoisePowerSpectralDensity(density);
        phy_->SetGenericPhyRxEndOkCallback(MakeCallback(&Device::OnFrame, this));
        channel->AddRx(phy_);
    }

  private:
    struct Link {
        Device* receiver;
        int64_t flightPs;
        bool clean;
    };

    void OnTimer() {
        if (!ranges || timers_ < kGreetings)
            Request({address_, kEveryone, kBeacon, timers_}, 0);
        else if (!known_.empty())
            Request({address_, known_[timers_ % known_.size()], kPoll, timers_}, 0);
        timers_++;
        Simulator::Schedule(TimeStep(90 * kMs + randomBits() % (20 * kMs)), &Device::OnTimer, this);
    }

    void OnFrame(Ptr<Packet> packet) {
        Header header;
        packet->CopyData(reinterpret_cast<uint8_t*>(&header), sizeof header);
        if (header.destination != kEveryone && header.destination != address_) return;
        framesReceived++;
        checksum += header.source + header.sequence + NowPs() % 1000;
        if (!ranges || header.type == kFinal) return;
        if (header.type != kBeacon)
            Request({address_, header.source, header.type + 1, header.sequence}, kReplyAfterEnd);
        else if (std::find(known_.begin(), known_.end(), header.source) == known_.end())
            known_.push_back(header.source);
    }

    void Request(Header header, int64_t delayPs) {
        if (NowPs() <= radioFreePs_) return;
        radioFreePs_ = NowPs() + delayPs + kAirtime;
        if (delayPs == 0)
            Send(header);
        else
            Simulator::Schedule(TimeStep(delayPs), &Device::Send, this, header);
    }

    void Send(Header header) {
        uint8_t bytes[kFrameBytes] = {};
        std::memcpy(bytes, &header, sizeof header);
        auto packet = Create<Packet>(bytes, kFrameBytes);
        framesSent++;
        if (useSpectrum) {
            phy_->StartTx(packet);
            return;
        }
        int64_t nowPs = NowPs();
        Hear(nowPs, &ownClean_);
        for (Link& link : links_) {
            link.receiver->Hear(nowPs + link.flightPs, &link.clean);
            if (header.destination == kEveryone || header.destination == link.receiver->address_)
                Simulator::Schedule(TimeStep(link.flightPs + kAirtime), &Device::OnEnd,
                                    link.receiver, &link, packet->Copy());
        }
    }

    // Any overlap spoils both signals.
    void Hear(int64_t startPs, bool* clean) {
        *clean = startPs >= quietPs_;
        if (!*clean) *lastClean_ = false;
        lastClean_ = clean;
        quietPs_ = std::max(quietPs_, startPs + kAirtime);
    }

    void OnEnd(Link* link, Ptr<Packet> packet) {
        if (link->clean) OnFrame(packet);
    }

    int address_;
    Vector position_;
    int timers_ = 0;
    std::vector<int> known_;
    int64_t radioFreePs_ = -1, quietPs_ = 0;
    std::vector<Link> links_;
    bool ownClean_ = false;
    bool* lastClean_ = nullptr;
    Ptr<HalfDuplexIdealPhy> phy_;
};

void AttachSpectrum(std::deque<Device>& devices) {
    auto channel = CreateObject<SingleModelSpectrumChannel>();
    channel->AddPropagationLossModel(
        CreateObjectWithAttributes<RangePropagationLossModel>("MaxRange", DoubleValue(kReachM)));
    channel->SetPropagationDelayModel(CreateObject<ConstantSpeedPropagationDelayModel>());
    channel->SetAttribute("MaxLossDb", DoubleValue(200));  // spares ns-3 the events beyond reach
    // Signal equal to noise in a band just wider than the bit rate: an overlap loses the frame.
    auto density = Create<SpectrumValue>(Create<SpectrumModel>(Bands{{4e9, 4.001025e9, 4.00205e9}}));
    *density = 1e-12;
    for (Device& device : devices) device.Attach(channel, density);
}

}  // namespace

int main(int argc, char** argv) {
    if (argc != 4) {
        std::cerr << "usage: peer_ns3 spectrum|lean beacon|ranging SECONDS < positions\n";
        return 2;
    }
    useSpectrum = std::string(argv[1]) == "spectrum";
    ranges = std::string(argv[2]) == "ranging";
    Time::SetResolution(Time::PS);
    Simulator::SetScheduler(ObjectFactory("ns3::PriorityQueueScheduler"));  // its fastest here

    std::deque<Device> devices;
    for (double x, y; std::cin >> x >> y;) devices.emplace_back(devices.size(), Vector(x, y, 0));
    if (useSpectrum)
        AttachSpectrum(devices);
    else
        for (Device& sender : devices)
            for (Device& receiver : devices) sender.LinkTo(receiver);

    Simulator::Stop(Seconds(std::stod(argv[3])));
    std::clock_t started = std::clock();
    Simulator::Run();
    double cpuS = double(std::clock() - started) / CLOCKS_PER_SEC;
    std::cout << framesSent << ' ' << framesReceived << ' ' << cpuS << ' ' << checksum << '\n';
    Simulator::Destroy();
}
