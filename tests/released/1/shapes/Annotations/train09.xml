<annotation>
<filename>train09.jpg</filename><size><width>128</width><height>96</height></size>
<object><name>red</name><bndbox><xmin>7</xmin><ymin>16</ymin><xmax>43</xmax><ymax>55</ymax></bndbox></object>
<object><name>blue</name><bndbox><xmin>76</xmin><ymin>17</ymin><xmax>113</xmax><ymax>51</ymax></bndbox></object>
</annotation>
